// Package webm stores VP8 frames in a WebM file that plays however much of it was written.
//
// The file is a head that gives no length, and then a cluster for each frame. So it is only ever appended to,
// by one server or the next. Seekable gives the same frames with their durations, and an index.
package webm

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"image"
	"io"
	"math"
	"slices"
	"time"
)

// Matroska's element ids (RFC 9559).
const (
	idEBML           = "\x1a\x45\xdf\xa3"
	idDocType        = "\x42\x82"
	idDocVersion     = "\x42\x87"
	idDocReadVersion = "\x42\x85"

	idSegment  = "\x18\x53\x80\x67"
	idInfo     = "\x15\x49\xa9\x66"
	idScale    = "\x2a\xd7\xb1"
	idDuration = "\x44\x89"

	idMuxer  = "\x4d\x80"
	idWriter = "\x57\x41"
	idDate   = "\x44\x61"

	idTracks      = "\x16\x54\xae\x6b"
	idTrack       = "\xae"
	idTrackNumber = "\xd7"
	idTrackUID    = "\x73\xc5"
	idTrackType   = "\x83"

	idCodec  = "\x86"
	idVideo  = "\xe0"
	idWidth  = "\xb0"
	idHeight = "\xba"

	idColour    = "\x55\xb0"
	idMatrix    = "\x55\xb1"
	idRange     = "\x55\xb9"
	idTransfer  = "\x55\xba"
	idPrimaries = "\x55\xbb"

	idCluster     = "\x1f\x43\xb6\x75"
	idTimestamp   = "\xe7"
	idSimpleBlock = "\xa3"

	idBlockGroup    = "\xa0"
	idBlock         = "\xa1"
	idBlockDuration = "\x9b"
	idReference     = "\xfb"
	idVoid          = "\xec"

	idCues     = "\x1c\x53\xbb\x6b"
	idCue      = "\xbb"
	idCueTime  = "\xb3"
	idCuePlace = "\xb7"
	idCueTrack = "\xf7"
	idCueSpot  = "\xf1"

	unknownLength = "\x01\xff\xff\xff\xff\xff\xff\xff"
	keyFlag       = 0x80
	// lastFrameShown is how long the last frame lasts.
	lastFrameShown = time.Second
)

var millennium = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)

// Every length and number takes eight bytes, so that each is found at a fixed place.
func length(n int64) []byte { return binary.BigEndian.AppendUint64(nil, 1<<56|uint64(n)) }

func element(id string, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return slices.Concat([]byte(id), length(int64(len(body))), body)
}

func number(id string, n int64) []byte {
	return element(id, binary.BigEndian.AppendUint64(nil, uint64(n)))
}

func text(id, value string) []byte { return element(id, []byte(value)) }

var opening = slices.Concat(
	element(idEBML, text(idDocType, "webm"), number(idDocVersion, 4), number(idDocReadVersion, 2)),
	[]byte(idSegment),
)

// colour says sRGB, as BT.601 in studio range. Left unsaid, players take a picture this large for BT.709.
var colour = element(idColour, number(idMatrix, 6), number(idRange, 1), number(idTransfer, 13), number(idPrimaries, 1))

// Head is what a file says of itself.
type Head struct {
	// Start is the time of the video's beginning.
	Start time.Time
	// Size is that of the first frame. Later ones may differ.
	Size image.Point
}

// description is the segment's first elements. more goes in its Info.
func (h Head) description(more []byte) []byte {
	info := element(idInfo,
		number(idScale, int64(time.Millisecond)),
		text(idMuxer, "Carrel"),
		text(idWriter, "Carrel"),
		number(idDate, int64(h.Start.Sub(millennium))),
		more,
	)
	track := element(idTrack,
		number(idTrackNumber, 1),
		number(idTrackUID, 1),
		number(idTrackType, 1),
		text(idCodec, "V_VP8"),
		element(idVideo, number(idWidth, int64(h.Size.X)), number(idHeight, int64(h.Size.Y)), colour),
	)
	return slices.Concat(info, element(idTracks, track))
}

// Bytes is the start of a file.
func (h Head) Bytes() []byte {
	return slices.Concat(opening, []byte(unknownLength), h.description(nil))
}

// Cluster is a frame as it is appended.
func Cluster(at time.Duration, key bool, frame []byte) []byte {
	block := []byte{0x81, 0, 0, 0}
	if key {
		block[3] = keyFlag
	}
	return element(idCluster, number(idTimestamp, at.Milliseconds()), element(idSimpleBlock, block, frame))
}

var (
	headSize    = len(Head{}.Bytes())
	clusterHead = len(Cluster(0, false, nil))
	// ErrNotOurs is for a file that this package did not write.
	ErrNotOurs = errors.New("it is not a recording of Carrel's")
)

// ReadHead reads the start of a file.
func ReadHead(file io.ReaderAt) (h Head, err error) {
	data := make([]byte, headSize)
	if _, err := file.ReadAt(data, 0); err != nil {
		return h, errors.Join(ErrNotOurs, err)
	}
	// Every head has the same layout, so a field is where it is in a head whose values are zero.
	blank := Head{Start: millennium}.Bytes()
	field := func(id string) int64 {
		at := bytes.Index(blank, number(id, 0)) + len(id) + 8
		return int64(binary.BigEndian.Uint64(data[at:]))
	}
	h.Start = millennium.Add(time.Duration(field(idDate)))
	h.Size = image.Pt(int(field(idWidth)), int(field(idHeight)))
	if !bytes.Equal(h.Bytes(), data) {
		return h, ErrNotOurs
	}
	return h, nil
}

// Entry is where a frame is.
type Entry struct {
	At           time.Duration
	Key          bool
	Offset, Size int64
}

// Index is a file's whole frames.
type Index struct {
	Head
	Frames []Entry
	// End is where they end. What follows is a frame that was cut short.
	End int64
}

// Scan reads a file, which may be growing.
func Scan(file io.ReaderAt) (x Index, err error) {
	if x.Head, err = ReadHead(file); err != nil {
		return x, err
	}
	x.End = int64(headSize)
	reader := bufio.NewReaderSize(io.NewSectionReader(file, x.End, math.MaxInt64-x.End), 256<<10)
	head := make([]byte, clusterHead)
	for {
		if _, err = io.ReadFull(reader, head); err != nil {
			break
		}
		const timeAt, blockHead = len(idCluster) + 8 + len(idTimestamp) + 8, 4
		frame := Entry{
			At:     time.Duration(binary.BigEndian.Uint64(head[timeAt:])) * time.Millisecond,
			Key:    head[clusterHead-1] == keyFlag,
			Offset: x.End + int64(clusterHead),
			Size:   int64(binary.BigEndian.Uint32(head[clusterHead-blockHead-4:])) - blockHead,
		}
		// After a power cut, a file may end in zeros.
		if !bytes.HasPrefix(head, []byte(idCluster)) || frame.Size <= 0 {
			break
		}
		if _, err = reader.Discard(int(frame.Size)); err != nil {
			break
		}
		x.Frames, x.End = append(x.Frames, frame), frame.Offset+frame.Size
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return x, err
}

// Duration is how long the video lasts.
func (x Index) Duration() time.Duration {
	if len(x.Frames) == 0 {
		return 0
	}
	return x.Frames[len(x.Frames)-1].At + lastFrameShown
}
