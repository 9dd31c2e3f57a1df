"""Shortens the time that Theano takes to optimize a large graph, without changing the result."""

from types import ModuleType
from typing import Any

from rnnlab.system.memory import rare_garbage_collection

POSTPONE = "postpone_cycle_checks"
GC_THRESHOLD = 100_000  # allocations between garbage collections; Python's default is 700


class CycleFound(AssertionError):
    """Raised when a graph's in-place ops cannot be ordered so that each read precedes the write.

    It is an AssertionError because Theano's optimizer catches every other exception.
    """


def install(theano: ModuleType) -> None:
    postpone_cycle_checks(theano)
    read_c_file_once(theano.tensor.DimShuffle)


def postpone_cycle_checks(theano: ModuleType) -> None:
    """Make Theano check the order of in-place ops once, instead of after every graph rewrite.

    An op that overwrites an array must run after all the array's readers. Our update kernels work
    in place from the start, so Theano would search the whole graph for a cycle after each rewrite,
    in a time that grows with the square of the graph's size. We check once, before Theano makes
    its own ops work in place. If that fails, the graph is optimized again with all the checks.
    """
    handler_class, maker_class = theano.gof.DestroyHandler, theano.compile.FunctionMaker
    validate, optimize = handler_class.validate, maker_class.__init__

    def validate_unless_postponed(handler: Any, graph: Any) -> bool:
        return getattr(graph, POSTPONE, False) or validate(handler, graph)

    @theano.gof.optimizer
    def postpone(graph: Any) -> None:
        setattr(graph, POSTPONE, True)

    @theano.gof.optimizer
    def resume(graph: Any) -> None:
        setattr(graph, POSTPONE, False)
        try:
            graph.validate()
        except theano.gof.InconsistencyError as error:
            raise CycleFound from error

    @rare_garbage_collection(GC_THRESHOLD)  # Collecting takes a quarter of a graph's optimization.
    def optimize_or_retry(
        maker: Any, inputs: Any, outputs: Any, mode: Any = None, *args: Any, **options: Any
    ) -> None:
        try:
            optimize(maker, inputs, outputs, mode, *args, **options)
        except CycleFound:
            careful_mode = theano.compile.get_mode(mode).excluding(POSTPONE)
            optimize(maker, inputs, outputs, careful_mode, *args, **options)

    handler_class.validate, maker_class.__init__ = validate_unless_postponed, optimize_or_retry
    # Theano orders its graph rewrites by number: the first is 0, and in-place ones start at 49.5.
    theano.compile.optdb.register("stop_checking", postpone, -1, "fast_run", POSTPONE)
    theano.compile.optdb.register("resume_checking", resume, 49.4, "fast_run", POSTPONE)


def read_c_file_once(op_class: Any) -> None:
    """Stop Theano from reading and parsing this op's C file again for every instance."""
    example = op_class([], [])
    op_class.func_codes, op_class.code_sections = example.func_codes, example.code_sections
    op_class.load_c_code = lambda op, files: None
