"""CIC-MalMem-2022: the paper's perfect score, and what it rests on."""

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.papers.recipe import macro_f1, split, their_scores
from ensemble.evidence.memory.features import FEATURES, PLUGIN_OF
from ensemble.evidence.memory.output import read_memory
from ensemble.lab.engines import Growth, lightgbm_settings


def memory(data):
    frame = pd.read_csv(data / "memory/cic-malmem-2022-part.csv")
    values = frame[list(FEATURES)].to_numpy(np.float32)
    labels = (frame["Class"] == "Malware").to_numpy(np.int8)
    everything = np.arange(len(frame))
    real = np.flatnonzero(~frame["looks_interpolated"] & ~frame.duplicated(list(FEATURES)))

    def grow(table, rows):
        settings = lightgbm_settings(Growth(), len(rows))
        return lightgbm.train(settings, lightgbm.Dataset(table[rows], labels[rows]), Growth().trees)

    def both(rows, columns, counts=(20,)):
        table, (train, test) = values[:, columns], split(rows, labels, 42)
        theirs = [macro_f1(labels[test], it) for it in their_scores(table, labels, train, test, counts)]
        ours = macro_f1(labels[test], grow(table, train).predict(table[test], num_threads=1))
        return ", ".join(f"{figure:.3f}" for figure in theirs), ours

    every = np.ones(len(FEATURES), bool)
    of_the_host = np.isin(PLUGIN_OF, ("svcscan", "modules", "callbacks"))
    of_injection = np.isin(PLUGIN_OF, ("malfind", "psxview"))
    yield (
        f"Memory, {len(frame):,} rows: macro F1 (20 and 40 features)",
        1.0,
        *both(everything, every, (20, 40)),
    )
    yield "The number of services alone", "", *both(everything, np.equal(FEATURES, "svcscan.nservices"))
    yield (
        f"Without interpolated and repeated rows ({(labels[real] == 0).sum()} clean ones left)",
        "",
        *both(real, every),
    )
    yield "And without services, kernel modules and callbacks", "", *both(real, ~of_the_host)
    yield "And with only the signs of injection and hiding (malfind, psxview)", "", *both(real, of_injection)

    model = grow(values, everything)
    clean = values[real[labels[real] == 0]]
    lowest, highest = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    fewer = clean.copy()
    fewer[:, FEATURES.index("svcscan.nservices")] -= 6
    flagged = (model.predict(fewer, num_threads=1) >= 0.5).mean()
    yield "Clean training rows that are flagged once they have six services fewer", "", "", f"{flagged:.0%}"
    for folder in sorted((data / "memory/volatility3").iterdir()):
        row = read_memory(folder, 2**30).vector
        outside = f"{((row < lowest) | (row > highest)).sum()} of {(~np.isnan(row)).sum()}"
        yield f"Features of the real dump {folder.name} outside the range of all rows", "", "", outside
