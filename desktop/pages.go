package desktop

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/carrel-vm/carrel/proto"
)

// Page selects a part of a list.
type Page struct {
	// After is the Next of the page before.
	After string
	// Limit is optional.
	Limit int
	whole bool
}

// Whole has Paginate give all of a list, for a door that cuts its own pages. Asking for one page after another would read it all for each.
var Whole = Page{whole: true}

// Cursor orders an item among those of its list, as text.
func Cursor(at time.Time, id string) string {
	return fmt.Sprintf("%019d-%s", max(0, at.UnixMicro()), id)
}

func (p Page) limit() (int, error) {
	const usual, most = 500, 1000
	if p.Limit < 0 || p.Limit > most {
		return 0, proto.Errorf(proto.Invalid, "limit %d is outside 1 to %d", p.Limit, most)
	}
	return cmp.Or(p.Limit, usual), nil
}

// Paginate sorts items by age and cuts a page. The cursor stays good when its item is deleted.
func Paginate[T any](items []T, page Page, key func(T) (time.Time, string)) ([]T, string, error) {
	limit, err := page.limit()
	if err != nil {
		return nil, "", err
	}
	if _, scanErr := fmt.Sscanf(page.After, "%d-", new(int64)); page.After != "" && scanErr != nil {
		return nil, "", proto.Errorf(proto.Invalid, "after must be the next of an earlier page, not %s", proto.Quote(page.After))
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
	next := ""
	if len(rest) > limit && !page.whole {
		rest, next = rest[:limit], rest[limit-1].cursor
	}
	items = make([]T, len(rest))
	for i := range rest {
		items[i] = rest[i].item
	}
	return items, next, nil
}
