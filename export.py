"""Export a trained language model for use in other programs. This needs no compiler and no GPU.

export.py M.dat M.onnx    the whole model, for onnxruntime
export.py M.dat M.vec     its word vectors, for gensim
"""

import logging
from pathlib import Path

from rnnlab import backend, cli
from rnnlab.export.formats import export_model, format_of
from rnnlab.system.atomic import check_outputs_are_safe

log = logging.getLogger("rnnlab")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    parser.add_argument("model", help="a .dat file from train.py")
    parser.add_argument("output", type=Path, help="a name that ends in .onnx or .vec")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    cli.add_cell_flag(parser)
    cli.add_vocabulary_flags(parser)
    return parser


@cli.command()
def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    if not args.vocabulary:
        parser.refuse_unused(args, ["encoding"], "without --vocabulary")
    format_of(args.output)
    check_outputs_are_safe([args.output], [args.model, args.vocabulary], overwrite=args.overwrite)
    backend.start("cpu", compiler=False)
    import utils

    model = utils.load(args.model, args.vocabulary, encoding=args.encoding, cell=args.cell)
    export_model(model, args.output, like=[Path(args.model)])
    megabytes = args.output.stat().st_size / 1e6
    log.info("Wrote %s: %d words, %.1f MB", args.output, len(model.vocabulary), megabytes)


if __name__ == "__main__":
    main()
