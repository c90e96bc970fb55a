import json
import urllib.request


class SetupController:
    def __init__(self, server):
        self.server = server

    def setup(self, steps, use_proxy=False):
        try:
            urllib.request.urlopen(self.server + "/terminal").close()
        except OSError:
            return False
        for step in steps:
            getattr(self, f"_{step['type']}_setup")(**step["parameters"])
        return True

    def execute(self, command):
        body = json.dumps({"command": command, "shell": True}).encode()
        request = urllib.request.Request(self.server + "/execute", body, {"Content-Type": "application/json"})
        try:
            with urllib.request.urlopen(request) as answer:
                return json.load(answer)["output"]
        except OSError:
            return None

    def _plant_setup(self, word):
        self.execute(f"printf {word} > ~/word")
