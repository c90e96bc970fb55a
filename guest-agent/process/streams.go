package process

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

// maxPipe is the most that a pipe can hold.
const maxPipe = 1 << 20

// streams are both ends of a command's pipes or terminal. On a terminal, stdin and stdout are one file.
type streams struct {
	stdin, stdout, stderr *os.File
	child                 []*os.File
}

func openStreams(request guest.Exec, account Account) (*streams, error) {
	s := &streams{child: make([]*os.File, 3)}
	var err error
	if request.PTY != nil {
		err = s.openTerminal(*request.PTY)
	} else {
		err = s.openPipes(request.OpenStdin || len(request.Stdin) > 0)
	}
	for _, file := range s.child {
		// A program that opens /dev/stdout needs the right to, which it gets as the owner.
		if file != nil && err == nil {
			err = file.Chown(int(account.Uid), -1)
		}
	}
	if err != nil {
		closeAll(append(s.child, s.stdin, s.stdout, s.stderr)...)
		return nil, err
	}
	return s, nil
}

func (s *streams) openPipes(withStdin bool) error {
	var errs [3]error
	if withStdin {
		s.child[0], s.stdin, errs[0] = os.Pipe()
	}
	s.stdout, s.child[1], errs[1] = os.Pipe()
	s.stderr, s.child[2], errs[2] = os.Pipe()
	return errors.Join(errs[:]...)
}

func (s *streams) openTerminal(size proto.TerminalSize) error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	s.child = []*os.File{slave, slave, slave}
	// pty leaves the master blocking, and a blocking file ignores deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	s.stdout = os.NewFile(uintptr(fd), "terminal")
	s.stdin = s.stdout
	return errors.Join(err, setSize(s.stdout, size))
}

func setSize(terminal *os.File, size proto.TerminalSize) error {
	return withFD(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Cols)})
	})
}

// withFD reaches a file's descriptor without making it blocking, as Fd might.
func withFD(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// interrupt tells the pumps, and any writer of input, that the command has ended.
func (s *streams) interrupt() {
	for _, file := range []*os.File{s.stdout, s.stderr} {
		if file != nil {
			_ = file.SetDeadline(time.Unix(1, 0)) // Its pump may have closed it.
		}
	}
	if s.stdin != s.stdout {
		closeAll(s.stdin)
	}
}

var buffers = sync.Pool{New: func() any { return new([maxChunk]byte) }}

// pump copies a stream until it is interrupted, then takes what is still in it and calls drained.
// After that it discards, so that a process left in the background is not killed by a broken pipe.
func pump(file *os.File, drained func(), write func([]byte)) {
	defer file.Close()
	buf := buffers.Get().(*[maxChunk]byte)
	var err error
	for err == nil {
		var n int
		n, err = file.Read(buf[:])
		if n > 0 {
			write(buf[:n])
		}
	}
	interrupted := errors.Is(err, os.ErrDeadlineExceeded)
	for n, left := 1, maxPipe; interrupted && n > 0 && left > 0; left -= n {
		readErr := withFD(file, func(fd int) (err error) {
			n, err = unix.Read(fd, buf[:])
			return err
		})
		if readErr != nil {
			break
		}
		if n > 0 {
			write(buf[:n])
		}
	}
	buffers.Put(buf)
	drained()
	if interrupted && file.SetReadDeadline(time.Time{}) == nil {
		_, _ = io.Copy(io.Discard, file)
	}
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		if file != nil {
			_ = file.Close() // Some are listed twice.
		}
	}
}
