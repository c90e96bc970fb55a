package images

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

const maxClockRequest = 4096

// CheckHooks says what is wrong with a stock guest's.
func CheckHooks(h proto.StockHooks) error {
	if err := proto.CheckRange("ready_port", h.ReadyPort, 0, 65535); err != nil {
		return err
	}
	if h.ClockURL == "" && h.ClockBody == "" {
		return nil
	}
	if len(h.ClockURL)+len(h.ClockBody) > maxClockRequest {
		return proto.Errorf(proto.TooLarge, "clock_url and clock_body may have %d bytes together", maxClockRequest)
	}
	_, _, err := ClockRequest(h, time.Now())
	return err
}

// ClockRequest gives the request for a time, and the guest's port that it goes to.
func ClockRequest(h proto.StockHooks, now time.Time) (*http.Request, int, error) {
	fill := strings.NewReplacer(
		"{{unix}}", strconv.FormatInt(now.Round(time.Second).Unix(), 10),
		"{{iso}}", now.UTC().Round(time.Second).Format(time.RFC3339),
	)
	method, body := http.MethodGet, fill.Replace(h.ClockBody)
	if body != "" {
		method = http.MethodPost
	}
	wrong := proto.Errorf(proto.Invalid, "clock_url must be like http://localhost:5000/path, and is %s", proto.Quote(h.ClockURL))
	request, err := http.NewRequest(method, fill.Replace(h.ClockURL), strings.NewReader(body)) //nolint:noctx // It is only written.
	if err != nil || request.URL.Scheme != "http" {
		return nil, 0, wrong
	}
	host := request.URL.Hostname()
	port, err := strconv.ParseUint(cmp.Or(request.URL.Port(), "80"), 10, 16)
	if err != nil || port == 0 || host != "localhost" && host != "127.0.0.1" {
		return nil, 0, wrong
	}
	request.Close = true
	if strings.HasPrefix(strings.TrimSpace(body), "{") {
		request.Header.Set("Content-Type", "application/json")
	} else if body != "" {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return request, int(port), nil
}
