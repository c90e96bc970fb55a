package guest

// PageRecords says where the guest's kernel keeps its record of each page of memory, and how that marks a free one. It
// holds until the guest boots again. Its JSON is a stored format.
type PageRecords struct {
	// Size is that of a record, in bytes.
	Size uint32 `json:"size"`
	// These are offsets in a record: of two 32-bit numbers, the page's type and its count of users, and of a 64-bit one.
	TypeAt  uint32 `json:"type_at"`
	UsersAt uint32 `json:"users_at"`
	OrderAt uint32 `json:"order_at"`
	// FreeType is the type of the first page of a free block, which has two to the power of its order.
	FreeType uint32       `json:"free_type"`
	Spans    []RecordSpan `json:"spans"`
}

// RecordSpan is some pages whose records lie one after another, from a physical address.
type RecordSpan struct {
	FirstPage uint64 `json:"first_page"`
	Pages     uint64 `json:"pages"`
	Address   uint64 `json:"address"`
}

// MaxRecordSpans is enough for 128 GiB, were no two pieces of the records adjacent.
const MaxRecordSpans = 1024
