package capture

import (
	"bytes"
	"errors"
	"image"
	"image/png"
)

// picture is rows of red, green and blue, as PNG stores them.
type picture struct {
	width, height, stride int
	pix                   []byte
}

func newPicture(width, height int) picture {
	return picture{width, height, 3 * width, make([]byte, 3*width*height)}
}

func (p picture) bounds() image.Rectangle { return image.Rect(0, 0, p.width, p.height) }

func (p picture) row(y int) []byte { return p.pix[y*p.stride:][:3*p.width] }

func (p picture) bandCount() int { return (p.height + bandHeight - 1) / bandHeight }

// crop shares p's pixels.
func (p picture) crop(box image.Rectangle) picture {
	return picture{box.Dx(), box.Dy(), p.stride, p.pix[box.Min.Y*p.stride+3*box.Min.X:]}
}

func (p picture) toImage() *image.RGBA {
	img := image.NewRGBA(p.bounds())
	for y := range p.height {
		for in, out := p.row(y), img.Pix[y*img.Stride:]; len(in) >= 3 && len(out) >= 4; in, out = in[3:], out[4:] {
			out[0], out[1], out[2], out[3] = in[0], in[1], in[2], 0xff
		}
	}
	return img
}

func fromPNG(data []byte) (picture, error) {
	decoded, err := png.Decode(bytes.NewReader(data))
	if err != nil {
		return picture{}, err
	}
	img, ok := decoded.(*image.RGBA)
	if !ok {
		return picture{}, errors.New("the PNG is not one of a screen")
	}
	return fromImage(img), nil
}

func fromImage(img *image.RGBA) picture {
	p := newPicture(img.Rect.Dx(), img.Rect.Dy())
	for y := range p.height {
		for in, out := img.Pix[y*img.Stride:], p.row(y); len(in) >= 4 && len(out) >= 3; in, out = in[4:], out[3:] {
			out[0], out[1], out[2] = in[0], in[1], in[2]
		}
	}
	return p
}
