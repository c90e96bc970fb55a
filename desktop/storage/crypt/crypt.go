// Package crypt encrypts what is stored: short values, whole files, and files that grow.
package crypt

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"

	"filippo.io/age"

	"github.com/carrel-vm/carrel/proto"
)

// Overhead is what Seal adds: a nonce and a tag.
const Overhead = 12 + 16

// ErrForged is for data that is damaged, or is not of this key and purpose.
var ErrForged = proto.Errorf(proto.Damaged, "it is damaged: it does not decrypt")

// Key is an AES-256-GCM key.
type Key struct{ aead cipher.AEAD }

// NewSecret is the text of a new key.
func NewSecret() string {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // It never fails.
	return hex.EncodeToString(secret)
}

// Parse reads what NewSecret gave.
func Parse(secret string) (*Key, error) {
	raw, err := hex.DecodeString(secret)
	if err != nil || len(raw) != 32 {
		return nil, errors.New("a key is 64 hexadecimal digits")
	}
	block, err := aes.NewCipher(raw)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Key{aead}, err
}

// Seal appends the encryption of plain to out. It opens only for the same purpose.
func (k *Key) Seal(out, plain []byte, purpose string) []byte {
	return k.aead.Seal(out, nil, plain, []byte(purpose))
}

// Open appends what was sealed to out.
func (k *Key) Open(out, sealed []byte, purpose string) ([]byte, error) {
	plain, err := k.aead.Open(out, nil, sealed, []byte(purpose))
	if err != nil {
		return nil, ErrForged
	}
	return plain, nil
}

// wrapper makes a Key an age recipient and identity.
type wrapper struct{ *Key }

const stanzaType = "carrel"

func (w wrapper) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	return []*age.Stanza{{Type: stanzaType, Body: w.Seal(nil, fileKey, stanzaType)}}, nil
}

func (w wrapper) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if len(stanzas) != 1 {
		return nil, ErrForged
	}
	return w.Open(nil, stanzas[0].Body, stanzaType)
}

// Encrypt writes a whole file in age's format. It is complete once closed.
func (k *Key) Encrypt(to io.Writer) (io.WriteCloser, error) { return age.Encrypt(to, wrapper{k}) }

// Decrypt reads that back. Any failure to, a cut end included, is ErrForged.
func (k *Key) Decrypt(from io.Reader) (io.Reader, error) {
	plain, err := age.Decrypt(from, wrapper{k})
	if err != nil {
		return nil, ErrForged
	}
	return decrypting{plain}, nil
}

type decrypting struct{ io.Reader }

func (d decrypting) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // Only a bare EOF is the true end.
		err = ErrForged
	}
	return n, err
}
