package disk

import "context"

// Room returns how much can still be reserved in a pool.
func Room(pool string) (int64, error) { return room(pool) }

// fill reserves a new image where the pool has no call for that, by writing every
// byte as it is.
func (i image) fill(ctx context.Context, size int64) error {
	buffer := make([]byte, mebibyte)
	for offset := int64(0); offset < size && ctx.Err() == nil; offset += mebibyte {
		part := buffer[:min(mebibyte, size-offset)]
		if _, err := i.ReadAt(part, offset); err != nil {
			return err
		}
		if _, err := i.WriteAt(part, offset); err != nil {
			return err
		}
	}
	return ctx.Err()
}
