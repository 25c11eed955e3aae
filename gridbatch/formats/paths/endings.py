"""What a file's name says about its format and compression."""

from pathlib import PurePosixPath

from gridbatch.model.errors import UsageError, did_you_mean

_FORMAT_BY_ENDING = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".txt": "text",
    ".text": "text",
    ".log": "text",
}
_COMPRESSION_BY_ENDING = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}

FORMATS = tuple(dict.fromkeys(_FORMAT_BY_ENDING.values()))
COMPRESSIONS = tuple(dict.fromkeys(_COMPRESSION_BY_ENDING.values()))


def compression_of(path: str) -> str | None:
    return _COMPRESSION_BY_ENDING.get(PurePosixPath(path).suffix.lower())


def format_of(path: str) -> str | None:
    name = PurePosixPath(path.lower())
    if compression_of(path):
        name = name.with_suffix("")
    return _FORMAT_BY_ENDING.get(name.suffix)


def ending_for(format_name: str, compression: str | None) -> str:
    """Return the usual ending. A user's own format has none."""
    endings = (_FORMAT_BY_ENDING | _COMPRESSION_BY_ENDING).items()
    return "".join(
        next((ending for ending, meaning in endings if meaning == wanted), "")
        for wanted in (format_name, compression)
    )


def format_named(name: str) -> str:
    """Return a format's own name, given that or one of its endings."""
    known = _FORMAT_BY_ENDING.get("." + name.lower().lstrip("."))
    if known is None:
        raise UsageError(
            f"There is no format {name!r}.{did_you_mean(name, FORMATS)}"
            f" The formats are: {', '.join(FORMATS)}."
        )
    return known
