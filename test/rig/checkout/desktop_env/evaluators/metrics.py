from pathlib import Path


def share_of_words(result, expected):
    if result is None:
        return 0
    wanted = Path(expected).read_text().split()
    return sum(word in Path(result).read_text().split() for word in wanted) / len(wanted)
