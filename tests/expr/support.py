"""Running expressions on streams, with no plan."""

from gridbatch.expr.binding import bind, bind_condition
from gridbatch.expr.bound import column
from gridbatch.expr.evaluate import filter_stream, project


def filter_by(stream, expression):
    return filter_stream(stream, bind_condition(expression, stream.schema, "filter"))


def derive(stream, expressions):
    """Set each field in turn, so that a later expression sees the earlier results."""
    for name, expression in expressions.items():
        columns = {field.name: column(field.name, field.type) for field in stream.schema}
        columns[name] = bind(expression, stream.schema, "derive")
        stream = project(stream, list(columns.items()))
    return stream
