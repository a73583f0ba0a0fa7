"""An app on the wheel. Its argument is the README's code."""

import sys
from importlib.util import find_spec

import all_sdk
import numpy as np


def show(name, values):
    print(f"{name}={' '.join(map(str, values.ravel()))}")


def fails(name, work):
    try:
        work()
    except all_sdk.ModelError as error:
        print(f"{name}={error}")


exec(sys.argv[1], {})
print(f"version={all_sdk.__version__}")
print(f"importable={[name for name in ('edgekit', 'onnx', 'pydantic', 'PIL') if find_spec(name)]}")

photo = all_sdk.Photo()
outputs = photo.run(photo.prepare((np.arange(11 * 19 * 4) * 37).astype(np.uint8).reshape(11, 19, 4)).input)
show("features", outputs.conv0_0)
show("scores", outputs.class_output)
print(f"labels={'|'.join(photo.labels)}")

stream = all_sdk.Stream(threads=2)
for step, length in enumerate((2, 5, 5, 2)):
    show(f"echo {step}", stream.run(np.arange(3 * length).reshape(1, length, 3)))
fails("odd size", lambda: stream.run(np.zeros((1, 7, 3))))
stream.reset()
show("after reset", stream.run(chunk=np.arange(15).reshape(1, 5, 3)))

small = all_sdk.Small()
print(f"agreement={small.self_test().agreement}")
fails("fractions", lambda: small.run(np.zeros((1, 3, 9, 7)), [[0.5, 1, 2]]))
fails("wrong", all_sdk.Wrong().self_test)
fails("turned", all_sdk.TurnRound().self_test)
fails("moved", all_sdk.MoveBoxes().self_test)

ranged = all_sdk.Ranged()
for length in (3, 8):
    show("in range", ranged.run(np.arange(3 * length).reshape(1, length, 3)))
fails("out of range", lambda: ranged.run(np.zeros((1, 10, 3))))
