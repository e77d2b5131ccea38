import argparse
from pathlib import Path

from benchmarks import (
    catalogue,
    commands,
    defaults,
    gallery,
    gpu,
    imputation,
    inference,
    joint,
    large,
    machine,
    panel,
    papers,
    quality,
    raw_tables,
    series,
    speed,
    tables,
    using,
)

SUITES = {
    suite.__name__: suite
    for suite in (
        *(defaults.defaults, panel.panel, defaults.growth, defaults.cores),
        *(speed.gaussian, speed.kmeans),
        *(quality.centres, quality.optima, quality.passes, quality.selection),
        *(tables.classes, tables.missing, series.markov, series.factors, commands.commands),
        *(
            catalogue.catalogue,
            inference.coverage,
            using.silhouette,
            raw_tables.raw,
            papers.real_samples,
            imputation.imputation,
            papers.three_steps,
            inference.bootstrap,
            gallery.gallery,
            joint.joint,
        ),
        *(large.streaming, large.online, large.dask, gpu.gpu),
        *(machine.roofline, machine.scaling, machine.sweep),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description="Race the peers.")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--quick", action="store_true", help="leave out pomegranate and faiss")
    parser.add_argument("--clusters", type=Path, help="a folder of CSV files, the label last")
    parser.add_argument("--panel", type=Path, help="a folder of CSV files with a column 'label'")
    parser.add_argument("--raw", type=Path, nargs="+", help="such folders, of tables as they came")
    parser.add_argument("--reference", type=Path, help="a folder with cases.json and data/")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    for name in options.suites or SUITES:
        SUITES[name](options)
