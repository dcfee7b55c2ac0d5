"""The errors of float32 matmuls on TT-NN against float64, as the rows of a table in the manual."""

import numpy as np

import ttweave

PRECISIONS = ("source", "highest", "tf32")


def error(a: np.ndarray, b: np.ndarray, precision: str) -> float:
    a, b = a.astype(np.float32), b.astype(np.float32)
    model = ttweave.compile(lambda a, b: a @ b, a, b, precision=precision).load("ttnn")
    expected = a.astype(np.float64) @ b
    return float(np.linalg.norm(model.run(a, b)[0] - expected) / np.linalg.norm(expected))


def main() -> None:
    random = np.random.default_rng(0)
    a, b = random.standard_normal((64, 768)), random.standard_normal((768, 128))
    powers = random.uniform(-0.5, 0.5, 768)
    cases = {
        "64x768 by 768x128": (a, b),
        "The right factor's rows span 10^6 in size": (a, b * 1e6 ** powers[:, None]),
        "They span 10, and the left one's columns undo that": (
            a / 10**powers,
            b * 10 ** powers[:, None],
        ),
        "They span 10^6, and the left one's columns undo that": (
            a / 1e6**powers,
            b * 1e6 ** powers[:, None],
        ),
    }
    for name, factors in cases.items():
        errors = (f"{error(*factors, each):.1e}".replace("e-0", "e-") for each in PRECISIONS)
        print("|", " | ".join([name, *errors]), "|", flush=True)


if __name__ == "__main__":
    main()
