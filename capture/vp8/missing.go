//go:build !cgo || !vpx

package vp8

import "image"

// Available reports whether the codec is built in.
const Available = false

// Encoder needs libvpx.
type Encoder struct{}

// NewEncoder fails.
func NewEncoder(image.Point) (*Encoder, error) { return nil, ErrMissing }

// Encode fails.
func (*Encoder) Encode(*image.YCbCr, Settings) ([]byte, error) { return nil, ErrMissing }

// Close does nothing.
func (*Encoder) Close() {}

// Decoder needs libvpx.
type Decoder struct{}

// NewDecoder fails.
func NewDecoder() (*Decoder, error) { return nil, ErrMissing }

// Decode fails.
func (*Decoder) Decode([]byte) (*image.YCbCr, error) { return nil, ErrMissing }

// Close does nothing.
func (*Decoder) Close() {}
