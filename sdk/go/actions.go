package carrel

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/carrel-vm/carrel/proto"
)

// Move is the action that moves the pointer.
func Move(x, y int) proto.Action { return proto.Action{Type: "move", X: &x, Y: &y} }

// Click is the action that clicks the left button.
func Click(x, y int) proto.Action { return proto.Action{Type: "click", X: &x, Y: &y} }

// Type is the action that types text.
func Type(text string) proto.Action { return proto.Action{Type: "type", Text: &text} }

// Key is the action that presses a chord, such as "ctrl+s".
func Key(chord string) proto.Action { return proto.Action{Type: "key", Key: chord} }

// Launch is the action that starts a program and waits for its window.
func Launch(argv ...string) proto.Action { return proto.Action{Type: "launch", Argv: argv} }

// Settle is the action that waits for the screen to stop changing.
func Settle() proto.Action { return proto.Action{Type: "settle"} }

// Screenshot is the action that takes a PNG of the whole screen.
func Screenshot() proto.Action { return proto.Action{Type: "screenshot"} }

// firstFailure is the error of the action that stopped a batch.
func firstFailure(results []proto.Result) error {
	for _, result := range results {
		if result.Error != nil {
			return result.Error
		}
	}
	return nil
}

// Act runs a batch over HTTP. If an action fails, it returns all the results and that action's error.
func (s *Session) Act(ctx context.Context, actions ...proto.Action) ([]proto.Result, error) {
	answer, err := call[proto.Results](ctx, s.client, http.MethodPost, s.path("/actions"), nil, proto.Batch{Actions: append([]proto.Action{}, actions...)})
	return answer.Results, cmp.Or(err, firstFailure(answer.Results))
}

// Screenshot returns an encoded picture of the screen.
func (s *Session) Screenshot(ctx context.Context, shot proto.Shot) ([]byte, error) {
	query := url.Values{
		"format": {shot.Format}, "quality": {strconv.Itoa(shot.Quality)}, "max_width": {strconv.Itoa(shot.MaxWidth)},
		"region": {shot.Region.String()}, "cursor": {strconv.FormatBool(shot.Cursor)},
	}
	return readAll(s.client.send(ctx, http.MethodGet, s.path("/screenshot"), query, nil))
}

func readAll(body io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}
