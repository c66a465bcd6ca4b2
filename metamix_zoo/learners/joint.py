"""Training on all tasks at once: the upper bound of continual learning."""

from metamix_zoo.learners.finetune import FineTuning
from metamix_zoo.recipe.registry import register_learner


@register_learner("joint")
class JointTraining(FineTuning):
    all_tasks_at_once = True
