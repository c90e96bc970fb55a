package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func TestAnEntryWithItsOutcomeWinsInWhicheverOrderSegmentsAreRead(t *testing.T) {
	pending := []storedEntry{
		{Entry: proto.Entry{Seq: 1, Outcome: proto.OutcomeOK}},
		{Entry: proto.Entry{Seq: 2, Outcome: proto.OutcomePending}},
		{Entry: proto.Entry{Seq: 3, Outcome: proto.OutcomePending}},
	}
	ended := []storedEntry{{Entry: proto.Entry{Seq: 2, Outcome: proto.OutcomeOK}}}
	for _, segments := range [][][]storedEntry{{pending, ended}, {ended, pending}} {
		set := entrySet{}
		for _, segment := range segments {
			set.addStored(segment, 1)
		}
		want := []proto.Entry{{Seq: 2, Outcome: proto.OutcomeOK}, {Seq: 3, Outcome: string(proto.OutcomeUnknown)}}
		require.Equal(t, want, set.inOrder())
	}
}
