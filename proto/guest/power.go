package guest

// The calls that end a guest's system.
const (
	// OpPowerRequest returns a PowerRequest once a program in the guest has made one. The host carries it out.
	OpPowerRequest Op = "power_request"
	// OpHalt ends every program, and leaves the disk whole and closed to writes. The VM is then only to be killed.
	OpHalt Op = "halt"
)

// PowerRequest is what the guest's reboot, poweroff, halt and shutdown commands ask for.
type PowerRequest string

// The requests.
const (
	Reboot   PowerRequest = "reboot"
	PowerOff PowerRequest = "poweroff"
)
