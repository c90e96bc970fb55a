// Package paging cuts the API's lists into pages.
package paging

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

const defaultLimit, maxLimit = 500, 1000

// Page selects a part of a list.
type Page struct {
	// After is the Next of the page before.
	After string
	// Limit is optional.
	Limit int
	whole bool
}

// Whole has Cut give all of a list, for a door that cuts its own pages. Asking for one page after another would read
// it all for each.
var Whole = Page{whole: true}

// Cursor orders an item among those of its list, as text.
func Cursor(at time.Time, id string) string {
	return fmt.Sprintf("%019d-%s", max(0, at.UnixMicro()), id)
}

// TimeOf is the time in a cursor, in Unix microseconds. It is 0 for what is no cursor.
func TimeOf(cursor string) (micros int64) {
	_, _ = fmt.Sscanf(cursor, "%d-", &micros) // Cut says what is wrong with it.
	return max(0, micros)
}

// Size is how many items the page may have.
func (p Page) Size() (int, error) {
	if p.Limit < 0 || p.Limit > maxLimit {
		return 0, proto.Errorf(proto.Invalid, "limit %d is outside 1 to %d", p.Limit, maxLimit)
	}
	return cmp.Or(p.Limit, defaultLimit), nil
}

// Cut sorts items by age, and returns a page and the cursor of the next. A cursor stays good when its item is deleted.
func Cut[T any](items []T, page Page, key func(T) (time.Time, string)) (_ []T, next string, _ error) {
	size, err := page.Size()
	if err != nil {
		return nil, "", err
	}
	if _, err := fmt.Sscanf(page.After, "%d-", new(int64)); page.After != "" && err != nil {
		return nil, "", proto.Errorf(proto.Invalid,
			"after must be the next of an earlier page, not %s", proto.Quote(page.After))
	}
	type keyed struct {
		cursor string
		item   T
	}
	var rest []keyed
	for _, item := range items {
		if cursor := Cursor(key(item)); cursor > page.After {
			rest = append(rest, keyed{cursor, item})
		}
	}
	slices.SortFunc(rest, func(a, b keyed) int { return cmp.Compare(a.cursor, b.cursor) })
	if len(rest) > size && !page.whole {
		rest = rest[:size]
		next = rest[size-1].cursor
	}
	items = make([]T, len(rest))
	for i := range rest {
		items[i] = rest[i].item
	}
	return items, next, nil
}
