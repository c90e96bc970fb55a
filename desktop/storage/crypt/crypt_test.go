package crypt

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestALogCutAnywhereKeepsItsWholeRecordsAndCarriesOn(t *testing.T) {
	key, _ := Parse(NewSecret())
	path := filepath.Join(t.TempDir(), "log")
	rapid.Check(t, func(t *rapid.T) {
		file, err := os.Create(path)
		require.NoError(t, err)
		defer file.Close()
		read := func() []byte {
			all, err := io.ReadAll(io.NewSectionReader(NewLog(file, key), 0, math.MaxInt64))
			require.NoError(t, err)
			return all
		}
		records, log := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 700), 1, 6).Draw(t, "records"), NewLog(file, key)
		cut, stored, want := rapid.IntRange(0, 3000).Draw(t, "cut"), 0, []byte{}
		for _, record := range records {
			_, err := log.Write(record)
			require.NoError(t, err)
			stored += lengthSize + Overhead + len(record)
			if stored <= cut {
				want = append(want, record...)
			}
		}
		require.NoError(t, file.Truncate(int64(cut)))
		require.Equal(t, want, read())
		log = NewLog(file, key)
		require.NoError(t, log.Truncate(int64(len(want))))
		_, _ = log.Write([]byte("more"))
		require.Equal(t, append(want, "more"...), read())
	})
}

func TestAFileThatIsCutOrOfAnotherKeyDoesNotOpen(t *testing.T) {
	key, _ := Parse(NewSecret())
	other, _ := Parse(NewSecret())
	var file bytes.Buffer
	w, _ := key.Encrypt(&file)
	_, _ = w.Write(make([]byte, 200_000))
	require.NoError(t, w.Close())
	_, err := other.Decrypt(bytes.NewReader(file.Bytes()))
	require.ErrorIs(t, err, ErrForged)
	// The second cut falls between two of age's chunks.
	for _, cut := range []int{1, 200_000 - 3*(64<<10) + 16} {
		plain, err := key.Decrypt(bytes.NewReader(file.Bytes()[:file.Len()-cut]))
		require.NoError(t, err)
		_, err = io.ReadAll(plain)
		require.ErrorIs(t, err, ErrForged)
	}
}
