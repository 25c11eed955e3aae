"""From text to sqlglot's trees, in DuckDB's dialect."""

import functools
import itertools
from typing import Any, NoReturn

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from gridbatch.model.errors import UsageError

MAX_TEXT_BYTES = 1_000_000
MAX_DEPTH = 30
"""Of brackets and CASE. The parser recurses some twenty times for each."""
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_BEFORE_AN_ITEM = (TokenType.COMMA, TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.SELECT)
_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
_DIALECT = DuckDB()


class _Parser(DuckDBParser):
    """Leaves each call as it was written, since sqlglot's own forms drop and add arguments."""

    FUNCTIONS = {}  # noqa: RUF012
    EXTRACT_FUNCTIONS = {}  # noqa: RUF012
    FUNCTION_PARSERS = {name: DuckDBParser.FUNCTION_PARSERS[name] for name in _WITH_KEYWORDS}  # noqa: RUF012
    PLACEHOLDER_PARSERS = {  # noqa: RUF012
        TokenType.PLACEHOLDER: lambda self: self.expression(exp.Placeholder(), self._prev),
        TokenType.PARAMETER: DuckDBParser.PLACEHOLDER_PARSERS[TokenType.PARAMETER],
    }

    def _warn_unsupported(self) -> None:
        """What it cannot parse becomes a Command, which is refused."""

    def _parse_function_call(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        """Before a query that starts with a bracket, EXISTS and ALL would pass for functions."""
        predicate = self.SUBQUERY_PREDICATES.get(self._curr.token_type)
        call = super()._parse_function_call(*arguments, **options)
        if predicate and isinstance(call, exp.Anonymous) and len(call.expressions) == 1:
            return self.expression(predicate(this=call.expressions[0]))
        return call

    def _parse_type(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        """In `DATE '2024-01-02'::text`, the text is a date first. sqlglot makes it one last."""
        is_typed = self._curr.token_type in self.TYPE_TOKENS
        is_typed_text = is_typed and self._next.token_type is TokenType.STRING
        node = super()._parse_type(*arguments, **options)
        if not (is_typed_text and isinstance(node, exp.Cast)) or node.this.is_string:
            return node
        whole = text = node.this
        while not text.is_string:
            text = text.this
        text.replace(exp.Cast(this=text.copy(), to=node.to))
        return whole

    def _parse_join(self, *arguments: Any, **options: Any) -> exp.Join | None:
        first = self._curr
        join = super()._parse_join(*arguments, **options)
        if join is None and first.token_type is TokenType.COMMA:
            self.raise_error("Expected a table after the comma")
        if join is not None and first.token_type is not TokenType.COMMA:
            join.meta["is_join"] = True
            if first.token_type is TokenType.JOIN:  # With no ON, it would pass for a cross join.
                join.set("kind", None)
        return join

    def _parse_table_parts(self, *arguments: Any, **options: Any) -> Any:
        is_path = self._curr.token_type is TokenType.STRING
        table = super()._parse_table_parts(*arguments, **options)
        if table is not None:
            table.meta["is_path"] = is_path
        return table


def parse(text: object) -> exp.Expr:
    """The tree of one statement. It is shared, so nothing may change it."""
    if not isinstance(text, str):
        raise UsageError(f"SQL is given as text, not as a {type(text).__name__}.")
    return _parsed(text)


@functools.lru_cache(maxsize=4)
def _parsed(text: str) -> exp.Expr:
    tokens = _tokens(text)
    try:
        trees = [tree for tree in _Parser(dialect=_DIALECT).parse(tokens, text) if tree]
    except ParseError as error:
        _refuse_syntax(error, text)
    except RecursionError:
        raise too_deep() from None
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1:
        raise UsageError(f"SQL: give one statement at a time. This text has {len(trees)}.")
    return trees[0]


def split_statements(text: str) -> list[str]:
    """Each keeps its place: blank lines and spaces stand for the text before it."""
    statements: list[str] = []
    first: Token | None = None
    for token in (*_tokenize(text), None):
        if token is not None and token.token_type is not TokenType.SEMICOLON:
            first = first or token
        elif first is not None:
            indent = " " * (first.start - text.rfind("\n", 0, first.start) - 1)
            blank_lines = "\n" * text.count("\n", 0, first.start)
            statements.append(
                blank_lines + indent + text[first.start : token.start if token else None]
            )
            first = None
    return statements


def is_finished(text: str) -> bool:
    """Whether it ends with a semicolon that is in no string or comment."""
    try:
        return any(token.token_type is TokenType.SEMICOLON for token in _tokenize(text)[-1:])
    except UsageError:
        return False


def too_deep() -> UsageError:
    return UsageError(
        f"SQL: this is nested too deeply; the limit is {MAX_DEPTH} levels. Name a part with WITH."
    )


def _tokens(text: str) -> list[Token]:
    if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
        raise UsageError(
            f"SQL: the text has {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. Pass many"
            " values as a parameter or a table."
        )
    tokens = _tokenize(text)
    depth = sum(token.token_type in _OPENING for token in tokens[:1])
    for before, token in itertools.pairwise(tokens):
        if token.token_type is TokenType.COMMA and before.token_type in _BEFORE_AN_ITEM:
            raise UsageError(
                f"SQL, line {token.line}, column {token.col}: bad syntax at ','. Something is"
                " missing before it."
            )
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING)
        if depth > MAX_DEPTH:
            raise too_deep()
    return tokens


def _tokenize(text: str) -> list[Token]:
    try:
        return _DIALECT.tokenize(text)
    except TokenError as error:
        raise UsageError(
            f"SQL: a quote or a comment is not closed: {error.__cause__ or error}."
        ) from None


def _refuse_syntax(error: ParseError, text: str) -> NoReturn:
    if not error.errors:
        raise UsageError(f"SQL: bad syntax: {error}.") from None
    fault = error.errors[0]
    found, reason = fault["highlight"], fault["description"]
    if reason.startswith("Maximum recursion"):
        raise too_deep() from None
    if reason.startswith("Required keyword"):
        reason = "Something is missing"
    column = max(1, fault["col"] - len(found) + 1)
    raise UsageError(
        f"SQL, line {fault['line']}, column {column}: bad syntax at {found[:60]!r}."
        f" {reason.partition(' but got <Token')[0].rstrip('.')}."
    ) from None
