"""Figures as printed in the ACMap paper (Fukuda, Kera and Kawamoto, CVPR 2025). None was measured here."""

_FIVE = ("cifar100", "cub", "imagenet-r", "imagenet-a", "vtab")
_TWO = ("cifar100", "imagenet-r")

# By table and caption: average/final on each dataset. The tables differ by up to 0.03 for one setting.
_PRINTED = {
    ("main", _FIVE): {
        "SimpleCIL": "87.57/81.26 92.20/86.73 62.58/54.55 59.77/48.91 85.99/84.38",
        "APER": "90.65/85.15 92.21/86.73 72.35/64.33 60.47/49.37 85.95/84.35",
        "EASE": "91.51/85.80 92.23/86.81 78.31/70.58 65.34/55.04 93.61/93.55",
        "ACMap (no IR, L=∞)": "91.54/87.35 91.74/86.96 76.56/70.08 64.00/54.67 90.28/86.25",
        "ACMap (L=∞)": "92.04/87.81 91.56/86.66 77.31/70.49 65.19/56.19 91.21/87.56",
    },
    ("L=10", _FIVE): {
        "ACMap (no IR, L=10)": "91.53/87.35 91.74/87.02 76.47/69.88 63.95/54.63 90.28/86.25",
        "ACMap (L=10)": "92.01/87.73 91.59/86.61 77.10/70.25 65.14/56.04 91.21/87.56",
    },
    ("IR × CM", _TWO): {  # Its two rows with CM are printed as those above.
        "ACMap (no IR, no CM, L=10)": "90.46/86.32 75.99/69.55",
        "ACMap (no CM, L=10)": "91.07/86.85 76.56/69.80",
    },
    ("L ablation", _TWO): {
        "ACMap (L=0)": "91.07/86.85 76.56/69.80",
        "ACMap (L=5)": "91.88/87.61 76.81/69.87",
        "ACMap (L=10)": "92.00/87.76 77.09/70.25",
        "ACMap (L=20)": "92.04/87.80 77.27/70.37",
        "ACMap (L=∞)": "92.04/87.80 77.31/70.49",
    },
}
DOUBTFUL_CAPTION = "ACMap (L=0)"
DOUBT = "† The published L=0 row equals the published row without CM in all four figures, so it may be that run."
# Inference time as a multiple of ACMap's, after the last task of ImageNet-R.
_TIME_RATIOS = {"SimpleCIL": 0.96, "APER": 1.88, "EASE": 39.0}


def published_accuracies(caption: str, dataset: str) -> dict[str, tuple[float, ...]]:
    """(average, final) by the paper's table."""
    return {
        table: tuple(map(float, rows[caption].split()[datasets.index(dataset)].split("/")))
        for (table, datasets), rows in _PRINTED.items()
        if caption in rows and dataset in datasets
    }


def published_time_ratio(caption: str, dataset: str) -> float | None:
    return _TIME_RATIOS.get(caption) if dataset == "imagenet-r" else None
