package e2b

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/carrel-vm/carrel/desktop"
	"github.com/carrel-vm/carrel/input/shell"
	"github.com/carrel-vm/carrel/proto"
)

// E2B's desktop SDK has no routes, and only runs commands. It starts a desktop with these, though a session has one
// already.
const (
	ownDisplay   = ":0"
	startSession = "startxfce4"
	sessionIsUp  = "pgrep -x xfce4-session >/dev/null && "
)

var startDisplay = regexp.MustCompile(
	`^Xvfb :0 -ac -screen 0 (\d{1,9})x(\d{1,9})x24 -retro -dpi (\d+) -nolisten tcp -nolisten unix$`)

// standIn does what a command of the desktop SDK's is for, by the operations that a policy and the journal know it as.
// Unless it is done, the request, which it may have changed, is to be run.
func (c call) standIn(ctx context.Context, request *proto.Exec) (done bool, _ error) {
	line := request.Command
	switch size := startDisplay.FindStringSubmatch(line); {
	case size != nil:
		width, _ := strconv.Atoi(size[1]) // The pattern has only digits.
		height, _ := strconv.Atoi(size[2])
		request.Command = fmt.Sprintf("xfconf-query -c xsettings -p /Xft/DPI -n -t int -s %s", size[3])
		// A new X server has its pointer in the centre.
		centre := proto.Action{Type: "move", X: new(width / 2), Y: new(height / 2)}
		return size[3] == "96", c.Do(ctx, proto.Action{Type: "resize", Width: width, Height: height}, centre)
	case line == startSession:
		return true, nil
	case strings.HasPrefix(line, sessionIsUp):
		request.Command = strings.TrimPrefix(line, sessionIsUp)
	case strings.HasPrefix(line, "scrot "):
		words := plainWords(line)
		withPointer := len(words) == 3 && words[1] == "--pointer"
		if withPointer && strings.HasPrefix(words[2], "/") && strings.HasSuffix(words[2], ".png") {
			return true, c.screenshotTo(ctx, words[2])
		}
	case strings.HasPrefix(line, "xdotool "):
		info := c.Info()
		if actions := xdotool(plainWords(line), info.Width, info.Height); actions != nil {
			return true, c.Do(ctx, actions...)
		}
	}
	return false, nil
}

func (c call) screenshotTo(ctx context.Context, path string) error {
	still, err := c.Screenshot(ctx, proto.Shot{Cursor: true})
	if err == nil {
		_, err = c.WriteFile(ctx, path, desktop.Upload{Data: bytes.NewReader(still.Image), Length: int64(len(still.Image))})
	}
	return err
}

var bare = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// plainWords splits a line that is one command and needs nothing of a shell but its quotes. Of any other it gives nil.
func plainWords(line string) (words []string) {
	script, err := shell.Parse(line)
	if err != nil || len(script.Stmts) != 1 {
		return nil
	}
	statement := script.Stmts[0]
	command, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || statement.Background || statement.Negated || len(statement.Redirs)+len(command.Assigns) > 0 {
		return nil
	}
	// Only blanks may lie outside the words. The parser lets a backslash continue a comment, and bash runs the next line.
	var outside strings.Builder
	end := uint(0)
	for _, word := range command.Args {
		outside.WriteString(line[end:word.Pos().Offset()])
		end = word.End().Offset()
		var text strings.Builder
		for _, part := range word.Parts {
			// The source is used, since the parser changes some line ends.
			switch source := line[part.Pos().Offset():part.End().Offset()]; {
			case bare.MatchString(source):
				text.WriteString(source)
			case source[0] == '\'', source[0] == '"' && !strings.ContainsAny(source, "$`\\"):
				text.WriteString(source[1 : len(source)-1])
			default:
				return nil
			}
		}
		words = append(words, text.String())
	}
	if strings.Trim(outside.String()+line[end:], " \t\n") != "" {
		return nil
	}
	return words
}
