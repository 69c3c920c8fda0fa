"""Print a Markdown table of all benchmarks, or of the groups named as arguments."""

import os
import sys


def main() -> None:
    # Set before NumPy is imported, and inherited by the peers.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ.update(PJRT_NPROC="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
    from benchmarks import (
        any_states,
        baselines,
        certificates,
        classic_control,
        continuous,
        datasets,
        interfaces,
        intervals,
        learning,
        other_tasks,
        scale,
        start_up,
        stepping,
    )

    groups = {
        "jax": learning.against_jax,
        "rlberry": learning.against_rlberry,
        "learning": learning.against_stepping,
        "stepping": stepping.against_gymnasium,
        "design": learning.design_against_stepping,
        "plane": any_states.lock_in_the_plane,
        "growth": any_states.ten_times_the_episodes,
        "layers": any_states.layer_by_layer,
        "baselines": baselines.against_plain_sb3,
        "classic-control": classic_control.seconds_to_the_mark,
        "held-out": other_tasks.held_out,
        "steps": other_tasks.ten_times_the_steps,
        "lunar-lander": other_tasks.lunar_lander,
        "continuous": continuous.solving_and_learning,
        "intervals": intervals.million_rows,
        "certificates": certificates.against_cvxpy,
        "datasets": datasets.large_logs,
        "interfaces": interfaces.ratios,
        "start-up": start_up.waiting,
        "taxi": scale.design_on_taxi,
        "scale": scale.large_problems,
    }
    if unknown := set(sys.argv[1:]) - groups.keys():
        sys.exit(f"unknown group {min(unknown)!r}; there are {', '.join(groups)}")
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    for name in sys.argv[1:] or groups:
        for row in groups[name]():
            met = "yes" if row.met else "NO"
            print(f"| {row.work} | {row.measured} | {row.target} | {met} |", flush=True)


if __name__ == "__main__":
    main()
