package rig

import (
	"context"
	_ "embed" // For the scripts.
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/carrel-vm/carrel/images"
	"github.com/carrel-vm/carrel/proto"
)

var (
	//go:embed gnome.sh
	gnomeScript string
	//go:embed gnome_server.py
	gnomeServer string
)

// gnomeImport is what docs/guides/osworld.md gives for the official disk, but for its CPUs.
var gnomeImport = proto.ImportImage{
	Shape:    proto.Shape{CPUs: 2, MemoryMB: 4096},
	Firmware: proto.FirmwareUEFI,
	Virtio:   true,
	Width:    1920,
	Height:   1080,
	StockHooks: proto.StockHooks{
		ReadyPort: 5000,
		ClockURL:  "http://localhost:5000/execute",
		ClockBody: `{"command": "echo password | sudo -S date -s @{{unix}}", "shell": true}`,
	},
}

// GNOMEImage imports a stand-in for OSWorld's official disk, unless that is cached, and gives the image's name.
func (s *Server) GNOMEImage(ctx context.Context, progress func(string)) (string, error) {
	script := "SERVER=$(cat <<'END_OF_SERVER'\n" + gnomeServer + "END_OF_SERVER\n)\n" + gnomeScript
	name := "test-gnome-" + images.Digest(script, gnomeImport)[:6]
	_, err := s.BuildImage(ctx, proto.BuildImage{Name: name}, progress)
	if proto.CodeOf(err) != proto.NotFound {
		return name, err
	}
	path, err := Cached("gnome.raw", script)
	if err != nil {
		return "", err
	}
	disk, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer disk.Close()
	_, err = s.ImportImage(ctx, name, disk, gnomeImport, progress)
	return name, err
}

// OSWorldExecute runs a line of shell as OSWorld's clients do, and gives what it printed.
func (s *Server) OSWorldExecute(ctx context.Context, session, line string) (string, error) {
	body, err := json.Marshal(map[string]any{"command": line, "shell": true})
	if err != nil {
		return "", err
	}
	url := s.URL + "/osworld/" + session + "/execute"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(string(body)))
	if err != nil {
		return "", err
	}
	request.Header = s.Header()
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	said, err := io.ReadAll(response.Body)
	var ran struct {
		Output     string
		ReturnCode *int
	}
	if err != nil || json.Unmarshal(said, &ran) != nil || ran.ReturnCode == nil || *ran.ReturnCode != 0 {
		return "", fmt.Errorf("%s: %s: %s", line, response.Status, said)
	}
	return strings.TrimSpace(ran.Output), nil
}
