"""`ricci.ops`: the saved ops, and behind them the built-in ones."""

from ricci.errors import Error
from ricci.library import built_in
from ricci.runtime import saved_ops
from ricci.runtime.catalogue import Catalogue
from ricci.runtime.op import Op, op_of


def _find(name: str) -> Op | None:
    arguments = saved_ops.read(name) if saved_ops.is_name(name) else None
    if arguments is None:
        return built_in.make(name) if name in built_in.NAMES else None
    try:
        return op_of(**arguments, name=name)
    except Error as error:
        raise saved_ops.damaged(name, str(error)) from None


ops = Catalogue(_find, lambda: [*saved_ops.names(), *built_in.NAMES])
