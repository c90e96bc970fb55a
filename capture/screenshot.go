package capture

import (
	"cmp"
	"context"
	"image"
	"reflect"

	"github.com/carrel-vm/carrel/proto"
	"github.com/carrel-vm/carrel/proto/guest"
)

const defaultQuality = 80

// Screenshot is an encoded screenshot. Its Data may be shared, and must not be changed.
type Screenshot struct {
	Data          []byte
	Format        string
	Width, Height int
	// Screen is the size of the whole screen.
	Screen guest.Size
	// Fingerprint is of the whole screen, and is set if the shot has Settle.
	Fingerprint *Fingerprint
}

// stillKey is all that decides a still.
type stillKey struct {
	version Version
	shot    proto.Shot
	cursor  guest.Cursor
	marks   []Mark
}

type cachedStill struct {
	key stillKey
	Screenshot
}

// Screenshot shows everything that was drawn before the call. An unchanged screen is not encoded again.
func (m *Mirror) Screenshot(ctx context.Context, shot proto.Shot, marks ...Mark) (still Screenshot, err error) {
	key := stillKey{shot: shot, marks: marks}
	if shot.Cursor {
		if key.cursor, err = m.source.Cursor(ctx); err != nil {
			return still, err
		}
	}
	err = m.synced(ctx, func() error {
		if err := shot.Check(m.picture.width, m.picture.height); err != nil {
			return err
		}
		key.version = m.version
		if !reflect.DeepEqual(key, m.last.key) {
			fresh := m.render(shot, key.cursor, marks)
			if shot.Settle {
				fresh.Fingerprint = m.fingerprint()
			}
			m.last = cachedStill{key, fresh}
		}
		still = m.last.Screenshot
		return nil
	})
	return still, err
}

func (m *Mirror) render(shot proto.Shot, cursor guest.Cursor, marks []Mark) Screenshot {
	whole := m.picture.bounds()
	box := whole
	if r := shot.Region; r != nil {
		box = image.Rect(r[0], r[1], r[0]+r[2], r[1]+r[3])
	}
	still := Screenshot{Format: cmp.Or(shot.Format, "png"), Screen: m.size()}
	still.Width, still.Height = shot.ScaledSize(box.Dx(), box.Dy())
	size := guest.Size{Width: still.Width, Height: still.Height}

	shown := &m.surface
	if shot.Cursor {
		shown = m.pointed.follow(shown, cursor)
	}
	switch isScaled := still.Width != box.Dx(); {
	case isScaled && box == whole:
		shown = m.scaled.follow(shown, box, size)
	case isScaled:
		// A zoom comes between screenshots of the whole, and must not take their place.
		shown = new(scaled).follow(shown, box, size)
	case box != whole:
		shown = surfaceOf(shown.picture.crop(box))
	}
	if marks != nil {
		marked := shown.picture.toImage()
		drawMarks(marked, box, marks)
		shown = surfaceOf(fromImage(marked))
	}
	if still.Format == "png" {
		still.Data = shown.png(shown.picture.bounds())
	} else {
		still.Data = shown.jpeg(cmp.Or(shot.Quality, defaultQuality))
	}
	return still
}
