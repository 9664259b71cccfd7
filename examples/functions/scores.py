import sys

import roost


def score(rate):
    return round(1 / rate, 2)


rates = [float(word) for word in sys.argv[1:]]
with roost.Executor(memory="200MB", name="scores") as executor:
    print(list(executor.map(score, rates)))
