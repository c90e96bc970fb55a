package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/carrel-vm/carrel/test/rig"
)

// benchTraining measures through the Python SDK's Gymnasium environments, by training.py.
func benchTraining() {
	server, stop := serve("")
	defer stop()
	dir := must(os.MkdirTemp("", "carrel-bench-"))
	defer os.RemoveAll(dir)
	const task = `{"id": "bench", "instruction": "Click", "evaluator": {"func": "infeasible"}}`
	check(os.WriteFile(filepath.Join(dir, "task.json"), []byte(task), 0o600))
	measure := func(settings, what string) (result struct{ Ours, Theirs samples }) {
		check(os.WriteFile(filepath.Join(dir, "suite.yaml"), []byte(settings), 0o600))
		python := rig.Path(".cache", "python", "bin", "python")
		cmd := exec.CommandContext(ctx, python, rig.Path("test", "bench", "training.py"), server.Binary, dir, what)
		cmd.Env = append(os.Environ(),
			"PYTHONPATH="+rig.Path("sdk", "python", "src"), "CARREL_URL="+server.URL, "CARREL_TOKEN="+server.Token)
		cmd.Stderr = os.Stderr
		check(json.Unmarshal(must(cmd.Output()), &result))
		return result
	}
	for _, count := range []string{"1", "8", "32"} {
		steps := measure("image: osworld", count)
		name := fmt.Sprintf("A training step, with %s at once: %.1f a second", count, 1000/steps.Ours.at(0.5))
		compare(name, steps.Ours, "pyautogui and a screenshot", steps.Theirs, 10)
	}
	peaks := measure("{width: 640, height: 480}", "memory")
	compare("The trainer's peak memory over 10,000 steps, MiB", peaks.Ours, "over 1,000", peaks.Theirs, 0.9)
}
