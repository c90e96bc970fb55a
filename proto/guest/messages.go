// Package guest is the protocol between the host and the agent inside a VM.
//
// One byte stream carries it. The link layer (link.go) lets the two ends find each other again after
// a snapshot has cut the stream, yamux multiplexes calls over it, and each call is a run of frames
// (frame.go) that starts with a Request.
package guest

import (
	"encoding/json"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// A snapshot holds the agent that it was made with, so the host speaks every version from MinVersion
// to Version. New operations and fields need no new version: an older agent answers unsupported.
const (
	Version    = 1
	MinVersion = 1
)

// PortName names the virtio-serial port.
const PortName = "carrel.agent"

// Op names an operation.
type Op string

// The operations, with what each takes and gives.
const (
	OpHello Op = "hello" // Hello → Welcome
	OpStart Op = "start" // Start
	OpIdle  Op = "idle"  // → Idle, once the CPU has gone quiet
	OpSync  Op = "sync"  // writes to the disk all that is waiting

	OpMeasure     Op = "measure"      // → Resources
	OpPageRecords Op = "page_records" // → PageRecords
	OpDiscard     Op = "discard"      // tells the disk which blocks deleted files have left

	OpEnv Op = "env" // the session's variables, for the shells that the host does not start

	OpSeal   Op = "seal"   // readies the guest to be saved as a template
	OpUnseal Op = "unseal" // Unseal

	// These two copy the files of the writable disk from one VM to another. Neither VM has been given OpStart.
	OpDiskPack   Op = "disk_pack"   // → data
	OpDiskUnpack Op = "disk_unpack" // what OpDiskPack gave, as data

	OpTrust Op = "trust" // Roots
	// OpConnect joins the call to a TCP port of the guest. A Message says that it is open; then data goes
	// both ways, each up to its own End. The stream carries no other call after it.
	OpConnect Op = "connect"

	OpInput        Op = "input"         // []Event
	OpType         Op = "type"          // string
	OpPointer      Op = "pointer"       // → Point
	OpCursor       Op = "cursor"        // → Cursor
	OpWindows      Op = "windows"       // → []proto.Window
	OpFocus        Op = "focus"         // window id
	OpClose        Op = "close"         // window id
	OpLaunch       Op = "launch"        // Launch → proto.Window
	OpClipboardGet Op = "clipboard_get" // → data
	OpClipboardSet Op = "clipboard_set" // data
	OpTakeover     Op = "takeover"      // the id of the takeover under way, or 0; the end of one restores the clipboard
	OpResize       Op = "resize"        // Size
	OpFrame        Op = "frame"         // whole bool → Frame, then the pixels as data
	OpDamage       Op = "damage"        // Damage → once something is drawn, nothing or a glimpse of it
	OpRest         Op = "rest"          // Rest → Busy

	OpTree         Op = "tree"          // TreeQuery → lists of proto.Node, then Tree
	OpLocate       Op = "locate"        // ref → Point, where a click would reach the element
	OpFocusElement Op = "focus_element" // ref
	OpSetValue     Op = "set_value"     // SetValue

	OpPreload        Op = "preload"         // Python modules
	OpCode           Op = "code"            // Code → proto.CodeEvent as lines of data
	OpContexts       Op = "contexts"        // → []proto.Context
	OpContextCreate  Op = "context_create"  // proto.CreateContext → proto.Context
	OpContextRestart Op = "context_restart" // name
	OpContextDelete  Op = "context_delete"  // name
	OpInterrupt      Op = "interrupt"       // name

	// These two are OpCode and OpContextCreate with a language, which an older agent would ignore.
	OpCodeIn          Op = "code_in"
	OpContextCreateIn Op = "context_create_in"

	OpExec      Op = "exec"       // Exec → proto.ProcessEvent and output frames
	OpExecAgain Op = "exec_again" // Exec → as OpExec, but if a command of that id has been started, of that one
	OpAttach    Op = "attach"     // Target → as OpExec
	OpProcesses Op = "processes"  // → []proto.Process
	OpSignal    Op = "signal"     // Target
	OpStdin     Op = "stdin"      // Target, data
	OpWinsize   Op = "winsize"    // Target

	OpRead   Op = "read"   // FileArgs → data
	OpWrite  Op = "write"  // FileArgs, data → proto.File
	OpPack   Op = "pack"   // FileArgs → a tar archive as data
	OpUnpack Op = "unpack" // FileArgs, a tar archive as data → proto.File
	OpStat   Op = "stat"   // FileArgs → proto.File
	OpList   Op = "list"   // FileArgs → proto.FileList
	OpMkdir  Op = "mkdir"  // FileArgs → proto.File
	OpMove   Op = "move"   // FileArgs → proto.File
	OpRemove Op = "remove" // FileArgs
	OpWatch  Op = "watch"  // FileArgs → proto.FileEvent, without end

	OpSetAttributes Op = "set_attributes" // FileArgs → proto.File
)

// Request opens a call.
type Request struct {
	Op   Op              `json:"op"`
	Args json.RawMessage `json:"args,omitempty"`
}

// Hello is the first call on each link. Zero fields leave the guest as it is.
type Hello struct {
	Version   int    `json:"version"`
	UnixNano  int64  `json:"unix_nano,omitempty"`
	Entropy   []byte `json:"entropy,omitempty"`
	Hostname  string `json:"hostname,omitempty"`
	MachineID string `json:"machine_id,omitempty"`
	// DiskBytes is a size that the disk has just grown to.
	DiskBytes int64 `json:"disk_bytes,omitempty"`
	// FixedAddresses turns off address randomization for the programs that start from now on.
	FixedAddresses bool `json:"fixed_addresses,omitempty"`
	// Held are the presses that still have an owner. Any other key or button is released.
	Held []Event `json:"held,omitempty"`
}

// Welcome answers Hello.
type Welcome struct {
	Version int  `json:"version"`
	Screen  Size `json:"screen"`
	// Roots is the digest of the Roots that the guest has.
	Roots string `json:"roots,omitempty"`
	// Takeover is the id that OpTakeover last gave.
	Takeover int64 `json:"takeover,omitempty"`
}

// Start sets up a guest that has just booted.
type Start struct {
	Env map[string]string `json:"env,omitempty"`
	// Screen is zero when there is no display.
	Screen   Size       `json:"screen"`
	Services [][]string `json:"services,omitempty"`
	// User is set for an imported image.
	User *User `json:"user,omitempty"`
	// Init is Systemd, or empty. With ForTemplate it does not start until OpUnseal.
	Init        string `json:"init,omitempty"`
	ForTemplate bool   `json:"for_template,omitempty"`
}

// Systemd is the one init that an image can have.
const Systemd = "systemd"

// Unseal makes a copy of a template a session's own, and starts what each session must start for itself.
type Unseal struct {
	Services [][]string `json:"services,omitempty"`
	// Preload lists Python modules for the template's kernel to import.
	Preload []string `json:"preload,omitempty"`
}

// Idle says how long the CPU had been quiet when OpIdle returned. It is zero if it never was.
type Idle struct {
	Quiet time.Duration `json:"quiet"`
}

// Resources is what a guest has in use. Sizes are in bytes, and CPUPercent is of all its CPUs together.
type Resources struct {
	CPUPercent   float64 `json:"cpu_percent"`
	MemoryTotal  uint64  `json:"memory_total"`
	MemoryUsed   uint64  `json:"memory_used"`
	MemoryCached uint64  `json:"memory_cached"`
	DiskTotal    uint64  `json:"disk_total"`
	DiskUsed     uint64  `json:"disk_used"`
}

// Size is a width and height in pixels.
type Size struct {
	Width  int `json:"width"`
	Height int `json:"height"`
}

// Point is a place on the screen.
type Point struct {
	X int `json:"x"`
	Y int `json:"y"`
}

// EventKind says what an Event does.
type EventKind uint8

// The kinds of Event.
const (
	Move EventKind = iota + 1
	ButtonDown
	ButtonUp
	KeyDown
	KeyUp
	Sleep
	// CatchUp waits for the focused program to handle the events before it.
	CatchUp
)

// Event is one step of input.
type Event struct {
	Kind EventKind `json:"k"`
	X    int       `json:"x,omitempty"`
	Y    int       `json:"y,omitempty"`
	// Code is an X button, an X keysym, or for Sleep milliseconds.
	Code uint32 `json:"c,omitempty"`
}

// Release is the event that undoes a press.
func (e Event) Release() Event { return Event{Kind: e.Kind + 1, Code: e.Code} }

// Press is the event that a release undoes.
func (e Event) Press() Event { return Event{Kind: e.Kind - 1, Code: e.Code} }

// Rect is x, y, width and height.
type Rect [4]int

// Frame heads the pixels of its rectangles, which follow packed (pixels.go): row by row, as blue,
// green, red and a spare byte.
type Frame struct {
	Size
	Rects []Rect `json:"rects"`
}

// Area counts the pixels that follow.
func (f Frame) Area() (pixels int) {
	for _, r := range f.Rects {
		pixels += r[2] * r[3]
	}
	return pixels
}

// Damage waits for something to be drawn that no frame has carried.
//
// A glimpse saves the host the call for a frame. It is laid out as one, and has what was drawn since the last frame or
// glimpse. The next frame carries those rectangles again, so the host may drop a glimpse and ask for a frame.
type Damage struct {
	// Glimpse asks for one. The agent may still send none.
	Glimpse bool `json:"glimpse,omitempty"`
	// Seen counts the glimpses that the host has used since the last frame. If the agent has sent another number, it
	// answers at once, with none.
	Seen int `json:"seen,omitempty"`
}

// Glimpse is one as the host has read it, with its pixels unpacked.
type Glimpse struct {
	Frame
	Pixels []byte
}

// MaxGlimpsePixels bounds the area that the glimpses between two frames cover.
const MaxGlimpsePixels = 64 << 10

// Cursor is the pointer's picture, with its top left corner at Point.
type Cursor struct {
	Point
	Size
	// Pixels are premultiplied red, green, blue and alpha.
	Pixels []byte `json:"pixels"`
}

// Launch starts a program, or opens a path or URL, and waits for its window.
type Launch struct {
	Argv    []string          `json:"argv,omitempty"`
	Open    string            `json:"open,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout time.Duration     `json:"timeout"`
	// ScratchHome discards what the program writes in the user's home. OpSeal ends the program.
	ScratchHome bool `json:"scratch_home,omitempty"`
}

// Rest waits, for at most Limit, until the desktop's programs have had little to do for Quiet. It waits up to
// FocusLimit for the focused program, and for one that is starting.
type Rest struct {
	Quiet      time.Duration `json:"quiet"`
	Limit      time.Duration `json:"limit"`
	FocusLimit time.Duration `json:"focus_limit,omitempty"`
}

// Busy says why the screen may not yet show what the input has done. It is empty if there is no such reason.
type Busy string

// The reasons.
const (
	BusyUnread    Busy = "unread"
	BusyUnpainted Busy = "unpainted"
	BusyWorking   Busy = "working"
	BusyStarting  Busy = "starting"
)

// TreeQuery asks for the accessibility tree. With Role or Name it is a search.
type TreeQuery struct {
	Window   uint32        `json:"window,omitempty"`
	Role     string        `json:"role,omitempty"`
	Name     string        `json:"name,omitempty"`
	MaxNodes int           `json:"max_nodes"`
	Timeout  time.Duration `json:"timeout"`
	// Hidden goes on to what is out of view. Widen does so only if a search has found nothing in view.
	Hidden bool `json:"hidden,omitempty"`
	Widen  bool `json:"widen,omitempty"`
}

// Tree answers a TreeQuery.
type Tree struct {
	// Nodes come ahead of it, a few to a message.
	Nodes     []proto.Node `json:"-"`
	Truncated bool         `json:"truncated,omitempty"`
	// Unfinished says that time ran out, so that something in view may be missing.
	Unfinished   bool           `json:"unfinished,omitempty"`
	Unresponsive []proto.Window `json:"unresponsive,omitempty"`
}

// SetValue sets an element.
type SetValue struct {
	Ref   string `json:"ref"`
	Value string `json:"value"`
}

// MaxCodeEvent is the most bytes in a line of OpCode's data.
const MaxCodeEvent = 32 << 20

// Code runs code in a context.
type Code struct {
	Code    string        `json:"code"`
	Context string        `json:"context"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// Language is optional. The context must then have it.
	Language proto.Language `json:"language,omitempty"`
	// Env is for a language's default context, if this call makes it. RunEnv is for this run alone.
	Env    map[string]string `json:"env,omitempty"`
	RunEnv map[string]string `json:"run_env,omitempty"`
}

// Exec starts a command.
type Exec struct {
	ID   string            `json:"id"`
	Argv []string          `json:"argv"`
	Cwd  string            `json:"cwd,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	User string            `json:"user,omitempty"`
	// Stdin follows the request as data, if HasStdin is set.
	Stdin     []byte              `json:"-"`
	HasStdin  bool                `json:"has_stdin,omitempty"`
	OpenStdin bool                `json:"open_stdin,omitempty"`
	PTY       *proto.TerminalSize `json:"pty,omitempty"`
	Timeout   time.Duration       `json:"timeout,omitempty"`
	// Background returns after the start event. Otherwise the call gets all the output, and the
	// command is killed if the host hangs up.
	Background bool `json:"background,omitempty"`
	// Linger has a command go on in the background if the host hangs up.
	Linger bool `json:"linger,omitempty"`
	// Shell means that the program is bash, and that sh will do in its absence.
	Shell bool `json:"shell,omitempty"`
	// Keep has the command remembered for OpExecAgain.
	Keep bool `json:"keep,omitempty"`
}

// Remembered is how many of the latest commands with Keep a guest knows that it has started.
const Remembered = 4096

// Target names a running command, with the argument of whichever operation carries it.
type Target struct {
	ID     string             `json:"id"`
	Offset int64              `json:"offset,omitempty"`
	Signal string             `json:"signal,omitempty"`
	Close  bool               `json:"close,omitempty"`
	Size   proto.TerminalSize `json:"size"`
}

// FileArgs are the arguments of the file operations. Paths are bytes because a name need not be UTF-8.
type FileArgs struct {
	Path      []byte  `json:"path"`
	To        []byte  `json:"to,omitempty"`
	Mode      *uint32 `json:"mode,omitempty"`
	Recursive bool    `json:"recursive,omitempty"`
	Overwrite bool    `json:"overwrite,omitempty"`
	// AsRoot gives what is made to root, not to the user.
	AsRoot bool   `json:"as_root,omitempty"`
	After  string `json:"after,omitempty"`
	Limit  int    `json:"limit,omitempty"`
	// Attributes are those of proto.File to change. A nil value removes one.
	Attributes map[string]*string `json:"attributes,omitempty"`
}
