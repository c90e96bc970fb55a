//go:build !linux

package tree

// makeFilesAs does nothing here. Only a guest gives files an owner.
func makeFilesAs(Owner) (revert func()) { return func() {} }
