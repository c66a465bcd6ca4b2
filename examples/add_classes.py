"""Train on one folder, add the classes of another, and classify an image.

    python examples/add_classes.py FIRST_FOLDER SECOND_FOLDER IMAGE [KEY=VALUE ...]

Each folder holds one folder of images for each class. Running it again resumes.
"""

import sys

import metamix_zoo
from metamix_zoo.recipe.compose import parse_overrides

first_folder, second_folder, image, *settings = sys.argv[1:]

first = metamix_zoo.train(
    "metamix_plus_folder", "runs/first", data_dir=first_folder, overrides=parse_overrides(settings)
)
second = metamix_zoo.extend(first.folder, second_folder, "runs/second")
print("old classes:", second.comparison["old_classes"]["clean"])
for prediction in metamix_zoo.predict(second.folder, image, top_k=3):
    print(prediction.path, prediction.classes)
