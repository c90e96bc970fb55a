"""Imitates the part of OSWorld's harness that `carrel eval --osworld` calls, with a step and a grader that Carrel lacks."""

import os

from desktop_env.controllers.setup import SetupController
from desktop_env.evaluators import getters, metrics


def create_vm_manager_and_provider(*_, **__):
    raise AssertionError("the harness's own provider was used")


class DesktopEnv:
    def __init__(self, provider_name, path_to_vm, cache_dir, screen_size, require_a11y_tree):
        _, provider = create_vm_manager_and_provider(provider_name, None, use_proxy=False)
        provider.start_emulator(path_to_vm, True, "Ubuntu")
        host, port, *_ = provider.get_ip_address(path_to_vm).split(":")
        self.setup_controller = SetupController(f"http://{host}:{port}")
        self.cache_dir_base = cache_dir

    def reset(self, task):
        self.cache_dir = os.path.join(self.cache_dir_base, task["id"])
        self.evaluator = task["evaluator"]
        self.metric = getattr(metrics, self.evaluator["func"])
        self.setup_controller.setup(task["config"], False)

    def evaluate(self):
        result, expected = (
            getattr(getters, "get_" + self.evaluator[part]["type"])(self, self.evaluator[part]) for part in ("result", "expected")
        )
        return self.metric(result, expected)
