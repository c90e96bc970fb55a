package proto

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The firmwares that a stock guest can boot with.
const (
	FirmwareBIOS = "bios"
	FirmwareUEFI = "uefi"
)

// Firmwares lists them.
var Firmwares = []string{FirmwareBIOS, FirmwareUEFI}

// StockHooks are what the host does through a stock guest's ports, for want of an agent. All are optional.
type StockHooks struct {
	// ReadyPort takes connections once the guest has booted.
	ReadyPort int `json:"ready_port,omitempty"`
	// ClockURL is requested after each load, to set the guest's clock: with a POST of ClockBody if there is one, and
	// otherwise with a GET. In both, {{unix}} stands for the seconds since 1970, and {{iso}} for the time in RFC 3339.
	ClockURL  string `json:"clock_url,omitempty"`
	ClockBody string `json:"clock_body,omitempty"`
}

const maxClockRequest = 4096

// Check says what is wrong with them.
func (h StockHooks) Check() error {
	if err := CheckRange("ready_port", h.ReadyPort, 0, 65535); err != nil {
		return err
	}
	if h.ClockURL == "" && h.ClockBody == "" {
		return nil
	}
	if len(h.ClockURL)+len(h.ClockBody) > maxClockRequest {
		return Errorf(TooLarge, "clock_url and clock_body may have %d bytes together", maxClockRequest)
	}
	_, _, err := h.ClockRequest(time.Now())
	return err
}

// ClockRequest gives the request for a time, and the guest's port that it goes to.
func (h StockHooks) ClockRequest(now time.Time) (*http.Request, int, error) {
	fill := strings.NewReplacer(
		"{{unix}}", strconv.FormatInt(now.Round(time.Second).Unix(), 10),
		"{{iso}}", now.UTC().Round(time.Second).Format(time.RFC3339),
	)
	method, body := http.MethodGet, fill.Replace(h.ClockBody)
	if body != "" {
		method = http.MethodPost
	}
	wrong := Errorf(Invalid, "clock_url must be like http://localhost:5000/path, and is %s", Quote(h.ClockURL))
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
