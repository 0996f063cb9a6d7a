"""The part of scripts/bench that comes after the build."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import suites
from rig import BUILD, Rig
from throwaway import RabbitMQ
from throwaway_postgres import PostgreSQL


def plot(points, file):
    from matplotlib import pyplot
    figure, axes = pyplot.subplots(figsize=(7, 3.5), layout="constrained")
    for percentile in "p99", "p50":
        axes.semilogx(*zip(*[(pending, late[percentile]) for pending, late in points]), "o-", label=percentile)
    axes.set(xlabel="messages pending", ylabel="lateness, ms", ylim=(0, None), title="Lateness at 5,000 a second")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file)


def main(stack):
    points = []
    known = {"headline": suites.headline, "shapes": suites.shapes, "crowded": suites.crowded, "churn": suites.churn,
             "inlet": suites.inlet, "backlog": lambda rig: suites.backlog(rig, points)}
    parser = argparse.ArgumentParser("scripts/bench")
    parser.add_argument("suites", nargs="*", choices=known, default="headline")
    parser.add_argument("--upstream")
    parser.add_argument("--vhost", default="/")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--plot")
    flags = parser.parse_args()

    # Not in /tmp, which may be memory: syncs must reach a disk.
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD)))
    if not flags.upstream:
        broker = RabbitMQ(directory / "rabbitmq", erl_args="")
        stack.callback(broker.close)
        broker.start()
        flags.upstream = broker.url
    postgres = PostgreSQL() if flags.postgres else None
    if postgres:
        stack.callback(postgres.close)
        postgres.start()

    rig = Rig(directory, flags.upstream, flags.vhost, postgres, flags.scale)
    for name in [flags.suites] if isinstance(flags.suites, str) else flags.suites:
        print(f"\n{name}" + ("" if flags.scale == 1 else f", with {flags.scale} times the messages that it names"))
        for workload, figure, beside in known[name](rig):
            print(f"  {workload:<52} {figure:>30}   {beside}", flush=True)
    if flags.plot:
        plot(points, flags.plot)


if __name__ == "__main__":
    with contextlib.ExitStack() as resources:
        main(resources)
