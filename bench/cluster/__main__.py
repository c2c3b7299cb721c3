"""Measure a step's bytes and messages, a job that outgrows its client, and what sampling costs."""

from bench import report
from bench.cluster import parquet, sampling, steps

PARTS = ("steps", "parquet", "sampling")


def main() -> None:
    parser = report.command_parser("cluster", __doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=6, help="of each fit in `steps`")
    parser.add_argument("--rows", type=int, default=14_000_000, help="to fit on, in `parquet`")
    parser.add_argument("--test-rows", type=int, default=14_000_000, help="to predict, in `parquet`")
    parser.add_argument("--problems", nargs="+", default=sampling.PROBLEMS, help="for `sampling`")
    args = parser.parse_args()

    for part in args.parts:
        if part == "steps":
            text = steps.section(results := steps.measure(args.rounds))
        elif part == "sampling":
            text = sampling.section(
                results := {own: sampling.measure(own, args.data) for own in args.problems}
            )
        else:
            text = parquet.section(results := parquet.measure(args.rows, args.test_rows))
        report.publish(args.output, f"cluster-{part}", results, [text])


if __name__ == "__main__":
    main()
