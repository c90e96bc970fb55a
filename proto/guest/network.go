package guest

// Every guest has the same address, on a link that holds only it and its gateway. Snapshots keep
// these, so they never change. The range is set aside for test networks, and no real one uses it.
var (
	Address = [4]byte{198, 18, 0, 2}
	Gateway = [4]byte{198, 18, 0, 1}
	Netmask = [4]byte{255, 255, 255, 252}
)

// MTU is as large as IPv4 allows. The link is a socket, and most of its cost is for each packet.
const MTU = 65520

// RootsFile is where a guest has the certificates of its Roots, and no others.
const RootsFile = "/etc/carrel/roots.pem"

// Roots are certificates for the guest's programs to trust, in place of those that it was given before.
type Roots struct {
	// Digest names them in later Welcomes.
	Digest string   `json:"digest"`
	PEM    []string `json:"pem"`
	// NSS is a cert9.db that trusts the same certificates.
	NSS []byte `json:"nss,omitempty"`
}
