# Runs in a VM, as root. It moves a file, or what is in a folder, out of the staging folder, as a Dockerfile's COPY would.
staging=$1 source=$2 target=$3 owner=$4 mode=$5
case $owner in
*:*) ;;
*) owner=$owner:$(id -g "$owner") ;;
esac
chown -hR "$owner" "$source"
[ -z "$mode" ] || find "$source" ! -type l -exec chmod "$mode" {} +
make_folder() {
	[ -d "$1" ] && return
	make_folder "$(dirname "$1")"
	mkdir "$1"
	chown "$owner" "$1"
}
if [ -d "$source" ] && [ ! -L "$source" ]; then
	make_folder "$target"
	# A copy of the folder itself would change the owner of one that is there.
	find "$source" -mindepth 1 -maxdepth 1 -exec sh -c 'cp -a "$@" "$0/"' "$target" {} +
else
	case $target in
	*/) make_folder "$target" ;;
	*) make_folder "$(dirname "$target")" ;;
	esac
	cp -a "$source" "$target"
fi
rm -rf "$staging"
