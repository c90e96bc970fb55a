package display

import (
	"context"
	"errors"
	"image"
	"io"
	"sync"

	"github.com/jezek/xgb/damage"
	"github.com/jezek/xgb/shm"
	"github.com/jezek/xgb/xfixes"
	"github.com/jezek/xgb/xproto"
	"golang.org/x/sys/unix"

	"github.com/carrel-vm/carrel/proto/guest"
)

// screen tracks what has been drawn since the last frame.
type screen struct {
	// reading is held from fetching a frame until it has been sent.
	reading        sync.Mutex
	damage         damage.Damage
	region         xfixes.Region
	segment        shm.Seg
	pixels, packed []byte
	// sent is the size of the last frame. A frame of another size is whole.
	sent guest.Size
	// owed was drawn since the last frame, and has been taken from the server's record of damage.
	owed []image.Rectangle

	mu      sync.Mutex
	isDirty bool
	dirtied chan struct{}
	// glimpses counts those begun since the last frame.
	glimpses int
}

// SendFrame sends a guest.Frame and its packed pixels.
type SendFrame func(frame any, pixels []byte) error

func (c *Conn) setUpScreen() (err error) {
	s := &c.screen
	var errs [3]error
	s.damage, errs[0] = damage.NewDamageId(c.x)
	s.region, errs[1] = xfixes.NewRegionId(c.x)
	s.segment, errs[2] = shm.NewSegId(c.x)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	xfixes.CreateRegion(c.x, s.region, nil)
	s.markDirty()
	return damage.CreateChecked(c.x, s.damage, xproto.Drawable(c.root), damage.ReportLevelNonEmpty).Check()
}

func (s *screen) markDirty() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDirty = true
	if s.dirtied != nil {
		close(s.dirtied)
		s.dirtied = nil
	}
}

// AwaitDamage returns once something may have been drawn that no frame has carried, nor the glimpses that the caller
// has seen.
func (c *Conn) AwaitDamage(ctx context.Context, seen int) error {
	s := &c.screen
	s.mu.Lock()
	if s.isDirty || s.glimpses != seen {
		s.mu.Unlock()
		return nil
	}
	if s.dirtied == nil {
		s.dirtied = make(chan struct{})
	}
	dirtied := s.dirtied
	s.mu.Unlock()
	select {
	case <-dirtied:
	case <-c.lost: // The next server's screen is all new.
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Frame passes send, with its pixels packed, what has been drawn since the last frame, or the whole screen. It asks the
// server, so it has everything drawn before the call.
func (c *Conn) Frame(whole bool, send SendFrame) error {
	s := &c.screen
	s.reading.Lock()
	defer s.reading.Unlock()
	frame, err := c.fetchFrame(whole)
	// The screen can shrink between the question and the fetch.
	if errors.As(err, new(xproto.MatchError)) {
		frame, err = c.fetchFrame(true)
	}
	if err != nil {
		return err
	}
	s.sent = frame.Size
	s.owed = nil
	return send(frame, s.packed)
}

func (c *Conn) fetchFrame(whole bool) (guest.Frame, error) {
	s := &c.screen
	s.mu.Lock()
	s.isDirty, s.glimpses = false, 0
	s.mu.Unlock()
	size, _, err := c.takeDamage()
	if err != nil {
		return guest.Frame{}, err
	}
	if whole || size != s.sent {
		return c.fetch(size, []image.Rectangle{image.Rect(0, 0, size.Width, size.Height)})
	}
	return c.fetch(size, s.owed)
}

// Glimpse passes send what has been drawn since the last frame or glimpse. It sends nothing if that is large, or if the
// caller has not seen every glimpse. See guest.Damage.
func (c *Conn) Glimpse(seen int, send SendFrame) error {
	s := &c.screen
	s.reading.Lock()
	defer s.reading.Unlock()
	s.mu.Lock()
	isInStep := s.glimpses == seen
	if isInStep {
		// It counts even if it is not sent, so that every wait ends until a frame has carried what is taken here.
		s.isDirty = false
		s.glimpses++
	}
	s.mu.Unlock()
	if !isInStep {
		return nil
	}
	size, drawn, err := c.takeDamage()
	if err != nil || size != s.sent || area(s.owed) > guest.MaxGlimpsePixels {
		return err
	}
	frame, err := c.fetch(size, drawn)
	if errors.As(err, new(xproto.MatchError)) {
		return nil // The screen has shrunk.
	}
	if err != nil {
		return err
	}
	return send(frame, s.packed)
}

// takeDamage gives the screen's size and what has been drawn since it was last called, which it adds to what is owed.
func (c *Conn) takeDamage() (size guest.Size, drawn []image.Rectangle, err error) {
	s := &c.screen
	if c.isLost() {
		return size, nil, io.EOF
	}
	damage.Subtract(c.x, s.damage, 0, s.region)
	asked := xfixes.FetchRegion(c.x, s.region)
	root, err := xproto.GetGeometry(c.x, xproto.Drawable(c.root)).Reply()
	if err != nil {
		return size, nil, err
	}
	region, err := asked.Reply()
	if err != nil {
		return size, nil, err
	}
	for _, r := range region.Rectangles {
		drawn = append(drawn, image.Rect(0, 0, int(r.Width), int(r.Height)).Add(image.Pt(int(r.X), int(r.Y))))
	}
	drawn = simplify(drawn)
	s.owed = simplify(cover(s.owed, drawn))
	return guest.Size{Width: int(root.Width), Height: int(root.Height)}, drawn, nil
}

// fetch packs the pixels of some rectangles, which together are no larger than the screen.
func (c *Conn) fetch(size guest.Size, rects []image.Rectangle) (guest.Frame, error) {
	s := &c.screen
	frame := guest.Frame{Size: size}
	if err := c.reserve(4 * (size.Width*size.Height + 1)); err != nil {
		return frame, err
	}
	var fetches []shm.GetImageCookie
	filled := 0
	for _, r := range rects {
		box := r.Intersect(image.Rect(0, 0, size.Width, size.Height))
		if box.Empty() {
			continue
		}
		fetches = append(fetches, shm.GetImage(c.x, xproto.Drawable(c.root), int16(box.Min.X), int16(box.Min.Y),
			uint16(box.Dx()), uint16(box.Dy()), 0xffffffff, xproto.ImageFormatZPixmap, s.segment, uint32(filled)))
		frame.Rects = append(frame.Rects, guest.Rect{box.Min.X, box.Min.Y, box.Dx(), box.Dy()})
		filled += 4 * box.Dx() * box.Dy()
	}
	for _, fetch := range fetches {
		if _, err := fetch.Reply(); err != nil {
			return frame, err
		}
	}
	s.packed = guest.PackPixels(s.packed[:0], s.pixels[:filled])
	return frame, nil
}

// reserve makes the memory shared with the server at least this large.
func (c *Conn) reserve(size int) error {
	s := &c.screen
	if len(s.pixels) >= size {
		return nil
	}
	if s.pixels != nil {
		shm.Detach(c.x, s.segment)
		_ = unix.SysvShmDetach(s.pixels) // It is attached.
		s.pixels = nil
	}
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, size, unix.IPC_CREAT|0o600)
	if err != nil {
		return err
	}
	if err = shm.AttachChecked(c.x, s.segment, uint32(id), false).Check(); err == nil {
		s.pixels, err = unix.SysvShmAttach(id, 0, 0)
	}
	// The segment now lasts only as long as someone has it attached.
	_, removeErr := unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	return errors.Join(err, removeErr)
}

// free detaches the shared memory. It does not wait for a frame that is being sent, whose host may never read it.
func (s *screen) free() {
	go func() {
		s.reading.Lock()
		defer s.reading.Unlock()
		if s.pixels != nil {
			_ = unix.SysvShmDetach(s.pixels) // It is attached.
			s.pixels = nil
		}
	}()
}

// Cursor returns the pointer's picture and place.
func (c *Conn) Cursor() (guest.Cursor, error) {
	reply, err := xfixes.GetCursorImage(c.x).Reply()
	if err != nil {
		return guest.Cursor{}, err
	}
	cursor := guest.Cursor{
		Point: guest.Point{X: int(reply.X) - int(reply.Xhot), Y: int(reply.Y) - int(reply.Yhot)},
		Size:  guest.Size{Width: int(reply.Width), Height: int(reply.Height)},
	}
	for _, argb := range reply.CursorImage {
		cursor.Pixels = append(cursor.Pixels, byte(argb>>16), byte(argb>>8), byte(argb), byte(argb>>24))
	}
	return cursor, nil
}
