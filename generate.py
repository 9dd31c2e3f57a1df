"""Generate sentences from a trained language model. This runs in NumPy: no compiler, no GPU.

generate.py                                  ten sentences from the newest model
generate.py M.dat --prompt "i think" -n 3    go on from some words
generate.py M.dat --prompt "i love" --next 5
"""

import logging

from rnnlab import backend, cli
from rnnlab.flags import amount, beam_width, count, number, seed_number, whole

log = logging.getLogger("rnnlab")

share = number(float, lambda p: 0 < p <= 1, "a number above 0 and at most 1")


def make_parser() -> cli.Parser:
    parser = cli.Parser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", help="default: your newest in models/, else the one shipped")
    add("-n", type=whole, default=10, help="how many sentences (default: 10)")
    add("--prompt", default="", metavar="TEXT", help="the words to start with")
    add(
        "--temperature",
        type=amount,
        default=1.0,
        metavar="X",
        help="below 1 is safer, above 1 wilder",
    )
    add("--top-k", type=count, metavar="N", help="draw among the N likeliest words")
    add("--top-p", type=share, metavar="X", help="draw among the likeliest that together hold X")
    add("--beam", type=beam_width, metavar="N", help="search N wide for the likeliest sentences")
    add(
        "--min-length",
        type=whole,
        default=1,
        metavar="N",
        help="the fewest words to add (default: 1)",
    )
    add(
        "--max-length",
        type=count,
        metavar="N",
        help="the most words to add (default: 100, or 2000 for whole documents)",
    )
    add("--next", type=count, metavar="K", help="list the K likeliest next words, and no sentences")
    add(
        "--seed",
        type=seed_number,
        default=0,
        metavar="N",
        help="another gives other sentences (default: 0)",
    )
    add("--raw", action="store_true", help="tokens as the blog prints them: markers and unknowns")
    cli.add_cell_flag(parser)
    cli.add_vocabulary_flags(parser)
    return parser


@cli.command()
def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    backend.start("cpu", compiler=False)
    import utils
    from rnnlab.store.language import default_model

    if args.model is None:
        args.model = default_model()
        log.info("Using %s", args.model)
    model = utils.load(args.model, args.vocabulary, encoding=args.encoding, cell=args.cell)

    if args.next:
        for word, probability in model.next_words(args.prompt, args.next):
            print(f"{word}\t{probability:.4f}")
        return
    sentences = model.sentences(
        args.n,
        args.prompt,
        temperature=args.temperature,
        top_k=args.top_k,
        top_p=args.top_p,
        beam=args.beam,
        min_length=args.min_length,
        max_length=args.max_length or max(model.usual_max_length, args.min_length),
        seed=args.seed,
        raw=args.raw,
    )
    for position, sentence in enumerate(sentences):
        print(model.divider + sentence if position and not args.raw else sentence, flush=True)


if __name__ == "__main__":
    main()
