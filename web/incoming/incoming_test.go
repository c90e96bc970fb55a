package incoming

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/carrel-vm/carrel/proto"
)

func posted(t *testing.T, body string, length int64) *http.Request {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body))
	request.ContentLength = length
	return request
}

func TestABodyIsRefusedPastItsLimitWhetherOrNotItsLengthIsKnown(t *testing.T) {
	for _, length := range []int64{5, -1} {
		data, err := Read(posted(t, "12345", length), 5)
		require.NoError(t, err)
		require.Equal(t, "12345", string(data))
		_, err = Read(posted(t, "12345", length), 4)
		require.Equal(t, proto.TooLarge, proto.CodeOf(err))
	}
}

func TestAnotherProductsJSONMayBeEmptyOrHaveMoreFields(t *testing.T) {
	var into struct{ Name string }
	require.NoError(t, ReadForeignJSON(posted(t, " \n", -1), 100, &into))
	require.NoError(t, ReadForeignJSON(posted(t, `{"name": "a", "newer": 1}`, -1), 100, &into))
	require.Equal(t, "a", into.Name)
	require.Equal(t, proto.Invalid, proto.CodeOf(ReadForeignJSON(posted(t, `{"name": 1}`, -1), 100, &into)))
}
