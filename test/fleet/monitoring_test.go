//go:build full

package fleet

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestTheChartsAlertsFireAndItsQueriesNameWhatAGatewayServes(t *testing.T) {
	awaitWhole(t)
	rendered := must(parts.Helm("template", "--show-only", "templates/monitoring.yaml",
		"--set", "existingSecret=mine,monitoring.enabled=true,monitoring.labels.release=watcher"))(t)
	type object struct {
		Kind     string
		Metadata struct{ Labels map[string]string }
		Spec     json.RawMessage
		Data     map[string]string
	}
	kinds := map[string]object{}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var o object
		require.NoError(t, json.Unmarshal(must(yaml.ToJSON([]byte(document)))(t), &o))
		kinds[o.Kind] = o
	}
	require.Equal(t, "watcher", kinds["PrometheusRule"].Metadata.Labels["release"])
	require.Equal(t, "watcher", kinds["ServiceMonitor"].Metadata.Labels["release"])
	var monitor struct {
		Selector struct{ MatchLabels map[string]string }
	}
	require.NoError(t, json.Unmarshal(kinds["ServiceMonitor"].Spec, &monitor))
	require.Equal(t, kinds["Service"].Metadata.Labels, monitor.Selector.MatchLabels)

	dir := t.TempDir()
	promtool := func(file string, content []byte, command string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
		cmd := exec.Command("promtool", command, "rules", file)
		cmd.Dir = dir
		said, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", said)
	}
	promtool("alerts.json", kinds["PrometheusRule"].Spec, "check")
	promtool("test.yaml", must(os.ReadFile("testdata/alerts_test.yaml"))(t), "test")

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(kinds["ConfigMap"].Data["carrel.json"]), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	var queries []any
	for _, panel := range dashboard.Panels {
		queries = append(queries, map[string]string{"record": "panel", "expr": panel.Targets[0].Expr})
	}
	group := map[string]any{"name": "dashboard", "rules": queries}
	promtool("panels.json", must(json.Marshal(map[string]any{"groups": []any{group}}))(t), "check")

	for _, metric := range regexp.MustCompile(`carrel_fleet_\w+`).FindAllString(rendered, -1) {
		require.True(t, left.Reports("# TYPE "+metric+" "), metric)
	}
	require.True(t, left.Reports(`carrel_fleet_journal_failing{carrel_node="a"} 0`))
}
