package egress

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/time/rate"
)

// Ledger is what a gateway must remember for as long as its session lasts: numbers, by book and by key.
// Its JSON and the books' names are stored formats.
type Ledger map[string]map[string]int64

// The books of a Ledger.
const (
	// Addresses has, for each name that the guest has looked up, the address that it was given.
	Addresses = "addresses"
	// Uploads has the bytes sent under each rule that caps them.
	Uploads = "uploads"
)

const maxNames = 4096

// handedOut holds the addresses that stand for names. It is reserved, so it hides no real host.
var handedOut = netip.MustParsePrefix("240.0.0.0/5")

var errTooManyNames = errors.New("the guest looks up new names too quickly")

type ledger struct {
	keep     func(book, key string, value int64) error
	newNames *rate.Limiter

	mu        sync.Mutex
	addresses map[string]int64
	names     map[int64]*usedName
	clock     uint64
	uploads   map[string]int64
}

type usedName struct {
	name string
	used uint64
}

func newLedger(from Ledger, keep func(book, key string, value int64) error) *ledger {
	l := &ledger{
		keep: keep, newNames: rate.NewLimiter(50, 500),
		addresses: map[string]int64{}, names: map[int64]*usedName{}, uploads: maps.Collect(maps.All(from[Uploads])),
	}
	for name, number := range from[Addresses] {
		l.addresses[name], l.names[number] = number, &usedName{name: name}
	}
	return l
}

func (l *ledger) copy() Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Ledger{Addresses: maps.Clone(l.addresses), Uploads: maps.Clone(l.uploads)}
}

// address is a hash of the name, so that two lines of history nearly always agree on it. It is on record before the guest has it.
func (l *ledger) address(name string) (address [4]byte, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	number, known := l.addresses[name]
	if !known && !l.newNames.Allow() {
		return address, errTooManyNames
	}
	for hash := sha256.Sum256([]byte(name)); !known; hash = sha256.Sum256(hash[:]) {
		hash[0] = handedOut.Addr().As4()[0] | hash[0]&(0xff>>handedOut.Bits())
		// Some programs take an address that ends in 0 or 255 for a network's.
		if number = int64(binary.BigEndian.Uint32(hash[:])); l.names[number] == nil && hash[3] != 0 && hash[3] != 255 {
			if known, err = true, l.add(name, number); err != nil {
				return address, err
			}
		}
	}
	l.clock++
	l.names[number].used = l.clock
	binary.BigEndian.PutUint32(address[:], uint32(number))
	return address, nil
}

func (l *ledger) add(name string, number int64) error {
	if len(l.names) >= maxNames {
		oldest := slices.MinFunc(slices.Collect(maps.Values(l.names)), func(a, b *usedName) int { return int(a.used - b.used) })
		if err := l.drop(oldest.name); err != nil {
			return err
		}
	}
	if err := l.keep(Addresses, name, number); err != nil {
		return err
	}
	l.addresses[name], l.names[number] = number, &usedName{name, l.clock}
	return nil
}

func (l *ledger) drop(name string) error {
	delete(l.names, l.addresses[name])
	delete(l.addresses, name)
	return l.keep(Addresses, name, 0)
}

// adopt takes on the addresses that a snapshot's guest has, over any of ours that clash.
func (l *ledger) adopt(addresses map[string]int64) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clock++
	for name, number := range addresses {
		if l.addresses[name] == number {
			l.names[number].used = l.clock
			continue
		}
		if other := l.names[number]; other != nil {
			err = errors.Join(err, l.drop(other.name))
		}
		delete(l.names, l.addresses[name])
		delete(l.addresses, name)
		err = errors.Join(err, l.add(name, number))
	}
	return err
}

// name is "" for an address that was not handed out.
func (l *ledger) name(address netip.Addr) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.names[int64(binary.BigEndian.Uint32(address.AsSlice()))]
	if found == nil {
		return ""
	}
	l.clock++
	found.used = l.clock
	return found.name
}

// spend counts bytes against a rule's cap, if they fit.
func (l *ledger) spend(rule string, bytes, most int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	fits := bytes <= most-l.uploads[rule]
	if fits {
		l.uploads[rule] += bytes
	}
	return fits
}

func (l *ledger) keepSpent(rule string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.keep(Uploads, rule, l.uploads[rule])
}
