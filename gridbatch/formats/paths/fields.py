"""Fields whose values come from a file's path: `key=value` folders, and `file_field`."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from gridbatch.columns.buffers import as_flags
from gridbatch.expr.bound import Bound, all_of, conjuncts
from gridbatch.expr.evaluate import evaluate
from gridbatch.formats.paths.files import InputFile
from gridbatch.formats.reader import ReadSettings, batch_of
from gridbatch.formats.text_types.inference import forms_of, type_for
from gridbatch.formats.text_types.parsing import (
    MISFIT_ERRORS,
    misfit_reason,
    parse_declared,
    parse_inferred,
)
from gridbatch.formats.text_types.spelling import Spelling
from gridbatch.model.errors import InputError, UsageError


class PathFields:
    def __init__(
        self,
        files: Sequence[InputFile],
        file_field: str | None,
        settings: ReadSettings,
        own_fields: Collection[str],
    ) -> None:
        self._file_field = file_field
        self._values: dict[str, dict[str | None, pa.Scalar]] = {}
        types = {}
        for key in dict.fromkeys(key for file in files for key, _ in file.folder_values):
            if key not in own_fields:
                texts = {dict(file.folder_values).get(key): file for file in files}
                types[key], self._values[key] = _typed_values(key, texts, settings)
        if file_field is not None:
            if file_field in own_fields or file_field in types:
                raise self._clash()
            types[file_field] = pa.string()
        self.schema = pa.schema(types)

    def _clash(self) -> UsageError:
        return UsageError(f"file_field={self._file_field!r} is already a field of the input.")

    def may_match(self, files: Sequence[InputFile], condition: Bound) -> list[bool]:
        """For each file, whether the terms of `condition` on these fields alone are true of it."""
        own = set(self.schema.names)
        terms = [t for t in conjuncts(condition) if t.fields and t.fields <= own and not t.can_fail]
        if not terms or not files:
            return [True] * len(files)
        test, one_record = all_of(terms), batch_of({}, 1)
        paths = [pa.record_batch(self.columns(file, one_record, test.fields)) for file in files]
        passes = evaluate(test, pa.concat_batches(paths), "filter").cast(pa.bool_())
        return list(as_flags(passes))

    def columns(
        self, file: InputFile, batch: pa.RecordBatch, wanted: Collection[str] | None
    ) -> dict[str, pa.Array]:
        texts = dict(file.folder_values)
        values = {key: typed[texts.get(key)] for key, typed in self._values.items()}
        for key in values.keys() & batch.schema.names:
            _check_agreement(batch[key], values[key], f"{file.name}: field {key!r}")
        if self._file_field is not None:
            if self._file_field in batch.schema.names:
                raise self._clash()
            values[self._file_field] = pa.scalar(file.name, pa.string())
        return {
            name: pa.repeat(value, batch.num_rows)
            for name, value in values.items()
            if wanted is None or name in wanted
        }


def _typed_values(
    key: str, file_by_text: dict[str | None, InputFile], settings: ReadSettings
) -> tuple[pa.DataType, dict[str | None, pa.Scalar]]:
    spelling = Spelling()
    declared = settings.declared_types.get(key)
    if declared is None:
        texts = pa.array(list(file_by_text), pa.string())
        inferred = type_for(forms_of(texts, spelling))
        values = parse_inferred(texts, inferred, spelling)
        if len(set(values.to_pylist())) < len(texts):
            # Such as p=1.1 and p=1.10: different folders must not become one value.
            inferred, values = pa.string(), texts
        return inferred, dict(zip(file_by_text, values, strict=True))
    typed = {}
    for text, file in file_by_text.items():
        try:
            cell = pa.array([text], pa.string())
            typed[text] = parse_declared(cell, declared, spelling, key in settings.types)[0]
        except MISFIT_ERRORS as error:
            raise InputError(f"{file.name}: {misfit_reason(key, text, declared)}") from error
    return declared, typed


def _check_agreement(column: pa.Array, folder_value: pa.Scalar, subject: str) -> None:
    """Where fields are only found by reading, the folder's value stands in for the record's."""
    for value in column.drop_null().to_pylist():
        if str(value) != str(folder_value.as_py()):
            raise InputError(f"{subject} is {value!r}, but its folder says {folder_value}.")
