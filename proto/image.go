package proto

// Image describes something that sessions can start from.
type Image struct {
	Name        string     `json:"name"`
	Description string     `json:"description,omitempty"`
	BuiltIn     bool       `json:"built_in"`
	Built       bool       `json:"built"`
	Display     bool       `json:"display"`
	Firmware    string     `json:"firmware,omitempty" doc:"Set for an imported disk that has its own system: bios or uefi"`
	SizeBytes   int64      `json:"size_bytes"`
	Templates   []Template `json:"templates"`
}

// Template is an image booted on one machine shape and saved.
type Template struct {
	Shape
	BootMS int64 `json:"boot_ms" doc:"The cold boot: from starting the VM to a drawn desktop, or to the agent when headless"`
}

// ImageList is every image that the server knows.
type ImageList struct {
	Images []Image `json:"images"`
}

// BuildImage asks for an image and its template, by name or from a recipe. What is cached is not made again.
type BuildImage struct {
	Name   string `json:"name,omitempty" doc:"An image, or with a recipe the name to give it when it has none"`
	Recipe string `json:"recipe,omitempty" doc:"A recipe in YAML"`
	Shape
}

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

// ImportImage goes with the bytes of an image.
type ImportImage struct {
	// Shape is that of the template.
	Shape
	// The rest is for a disk. Firmware is by default BIOS.
	Firmware string
	// Virtio gives the guest a virtio disk and network card, in place of SATA and e1000.
	Virtio bool
	// Width and Height are the size that its monitor prefers, by default 1280x800.
	Width, Height int
	StockHooks
}

// SaveImage asks for an image of a session's disk.
type SaveImage struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Env         bool   `json:"env,omitempty" doc:"Keep the session's env in the image, for whoever gets the image to read"`
	WholeDisk   bool   `json:"whole_disk,omitempty" doc:"Copy the disk's blocks, with what was deleted on it. A guest with no guest agent needs this"`
}

// BuildEvent is one line of a build's progress. The last has Image or Error.
type BuildEvent struct {
	Message string `json:"message,omitempty"`
	Image   *Image `json:"image,omitempty"`
	Error   *Error `json:"error,omitempty"`
}
