package process

import (
	"io"
	"os"
	"strings"
	"sync"
)

const kept = 32 << 10

// Tail is the latest output of a console.
type Tail struct {
	mu   sync.Mutex
	data []byte
	// reading is held by Keep.
	reading sync.Mutex
}

// Keep reads until the console fails.
func (t *Tail) Keep(console io.Reader) {
	t.reading.Lock()
	defer t.reading.Unlock()
	for buf := make([]byte, 4096); ; {
		n, err := console.Read(buf)
		if err != nil {
			return
		}
		t.mu.Lock()
		t.data = append(t.data[max(0, len(t.data)+n-kept):], buf[:n]...)
		t.mu.Unlock()
	}
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}

// Last is String. Once the process has ended, it first waits for Keep to read the console to its end.
func (t *Tail) Last(ended <-chan struct{}) string {
	select {
	case <-ended:
		t.reading.Lock()
		defer t.reading.Unlock()
	default:
	}
	return t.String()
}

// Log is the start of what a hypervisor has written to a file.
func Log(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, kept))
	return strings.TrimSpace(string(text))
}
