package desktop

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/carrel-vm/carrel/desktop/storage/volume"
	"github.com/carrel-vm/carrel/fleet/kube"
)

const volumeFolder = "volumes/"

func (m *member) putVolume(v volume.Version, edit kube.Edit) error {
	return m.change(m.ctx, volumeKind, fmt.Sprint(v.Tenant, " ", v.Name, " ", v.Version), time.Time{}, edit)
}

func (s *Service) applyVolume(key string, data []byte) error {
	var v volume.Version
	_, err := fmt.Sscan(key, &v.Tenant, &v.Name, &v.Version)
	if err == nil && data != nil {
		err = json.Unmarshal(data, &v)
	}
	if err == nil {
		s.volumes.Import(v)
	}
	return err
}

// AddVolume implements volume.Fleet.
func (m *member) AddVolume(v *volume.Version, path string) error {
	err := m.bucket.Store(m.svc.ctx, volumeFolder+v.File, map[string]string{v.File: path}, nil)
	for errUsed := errors.New("the number is used"); err == nil; v.Version, err = v.Version+1, nil {
		v.CreatedAt = time.Now().UTC()
		err = m.putVolume(*v, func(_ []byte, existed bool) ([]byte, error) {
			if existed {
				return nil, errUsed
			}
			return json.Marshal(v)
		})
		if !errors.Is(err, errUsed) {
			break
		}
	}
	return err
}

// FetchVolume implements volume.Fleet.
func (m *member) FetchVolume(v volume.Version, path string) error {
	return m.bucket.FetchOne(m.svc.ctx, volumeFolder+v.File, path)
}

// RemoveVolume implements volume.Fleet.
func (m *member) RemoveVolume(v volume.Version) error {
	err := m.putVolume(v, func([]byte, bool) ([]byte, error) { return nil, nil })
	if err == nil {
		_ = m.bucket.Discard(m.ctx, volumeFolder+v.File) // Its key has gone, and a sweep takes the rest.
	}
	return err
}
