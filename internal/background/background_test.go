package background

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAGroupWaitsForItsWorkAndThenTakesNoMore(t *testing.T) {
	g := NewGroup(t.Context())
	var cause error
	require.True(t, g.Go(func() {
		<-g.Context().Done()
		cause = context.Cause(g.Context())
	}))
	g.Stop()
	require.Equal(t, ErrShuttingDown, cause)
	require.False(t, g.Go(func() { t.Error("it ran after the stop") }))
}

func TestDuringHasTheCauseOfAContextThatEndedEarlier(t *testing.T) {
	ended, end := context.WithCancelCause(t.Context())
	end(io.EOF)
	ctx, done := During(t.Context(), ended)
	defer done()
	require.Equal(t, io.EOF, context.Cause(ctx))
}

func TestAWaitForASemaphoreEndsWithItsCause(t *testing.T) {
	s := NewSemaphore(1)
	require.True(t, s.TryAcquire())
	require.False(t, s.TryAcquire())
	ctx, cancel := context.WithTimeoutCause(t.Context(), time.Millisecond, io.EOF)
	defer cancel()
	require.Equal(t, io.EOF, s.Acquire(ctx))
	s.Release()
	require.NoError(t, s.Acquire(t.Context()))
}
