"""The built-in `imagenet` on pairs of photos side by side: is the first box of a class on that class's photo?

Usage: python benchmarks/named_objects.py DATA/imagenet800
"""

import random
import sys
from dataclasses import replace
from pathlib import Path
from statistics import mean

from command import print_header, print_row
from training import check_pair

from wsoldeploy import Localizer
from wsoldeploy.data.dataset import EVALUATION_SPLITS, load_dataset

_PAIR_COUNT = 100


def measure_pairs(dataset_path: Path) -> None:
    localizer = Localizer("imagenet")
    samples = [
        replace(sample, labels=(localizer.classes[int(sample.label)],))
        for sample in load_dataset(dataset_path).load_split(EVALUATION_SPLITS).samples
    ]
    samples = random.Random(0).sample(list({sample.label: sample for sample in samples}.values()), 2 * _PAIR_COUNT)
    pairs = list(zip(samples[::2], samples[1::2], strict=True))
    matches = list(localizer.engine.map_in_order(lambda pair: check_pair(localizer, *pair), pairs))
    has_no_box = localizer.engine.map_in_order(lambda pair: not localizer(pair[0].path, pair[1].label).boxes, pairs)
    print_header("Metric", "Value")
    print_row("The first box is on the named class", 100.0 * mean(match for pair in matches for match in pair))
    print_row("An absent class gets no box", 100.0 * mean(has_no_box))


if __name__ == "__main__":
    measure_pairs(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
