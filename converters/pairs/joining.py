"""Join the files of several folders or globs by their keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright import storage
from shardwright.converters.images import search as image_search
from shardwright.converters.images.records import Listing
from shardwright.converters.images.search import Found
from shardwright.converters.listing import through_links
from shardwright.converters.pairs.advice import Pairing, Side, pairing
from shardwright.converters.source import Context, LeftOut
from shardwright.errors import DataError, counted, listing, option
from shardwright.storage.paths import natural

_STRAY_ORPHANS = 5
_STRAY_SHARE = 0.1


@dataclass(frozen=True)
class Joined:
    """The keys in order, a listing for each distinct place, and what is wrong with the records at some positions."""

    keys: list[str]
    listings: list[Listing]
    causes: dict[int, str]
    notes: list[str]
    left_out: list[LeftOut]


@dataclass(frozen=True)
class _Place:
    """`files` has the file of each key, and `doubles` a second one for the keys that have several."""

    place: str
    found: Found
    files: dict[str, str]
    doubles: dict[str, str]

    @classmethod
    def of(cls, place: str, found: Found) -> "_Place":
        files: dict[str, str] = {}
        doubles: dict[str, str] = {}
        for name in sorted(found.images):
            key = _key(found, name)
            if files.setdefault(key, name) != name:
                doubles.setdefault(key, name)
        return cls(place, found, files, doubles)


def _key(found: Found, name: str) -> str:
    return found.key(name)


def join(named_places: Mapping[str, str], context: Context, *, matched_only: bool) -> Joined:
    places = [_Place.of(place, image_search.at_place(place)) for place in dict.fromkeys(named_places.values())]
    if len(_common_keys(places)) < len(_all_keys(places)):
        places = [_with_needed_links(place, places) for place in places]
        places = [_without_others_files(place, places) for place in places]
    common, every = _common_keys(places), _all_keys(places)
    orphans = sorted(every - common, key=natural)
    notes = [note for place in places for note in place.found.notes()]
    if not common:
        raise _no_common_name(list(named_places), places)
    if orphans and matched_only:
        notes.append(f"Left out {counted(len(orphans), 'name')} with no partner: {listing(orphans, 5)}.")
    elif len(orphans) > context.budget(len(every)) and not _are_strays(len(orphans), len(common)):
        raise _many_orphans(list(named_places), places, orphans)
    keys = sorted(common if matched_only else every, key=natural)
    listings = [Listing(place.found.root, [place.files.get(key, "") for key in keys]) for place in places]
    left_out = [item for place in places for item in place.found.left_out()]
    return Joined(keys, listings, _causes(places, keys), notes, list(dict.fromkeys(left_out)))


def _are_strays(orphans: int, pairs: int) -> bool:
    """Whether orphans are few enough to be an accident, and not the way that the folders are laid out."""
    if orphans > _STRAY_ORPHANS:
        return orphans <= _STRAY_SHARE * pairs
    return orphans == 1 or orphans < pairs


def _common_keys(places: Sequence[_Place]) -> set[str]:
    return set(places[0].files).intersection(*(place.files for place in places[1:]))


def _all_keys(places: Sequence[_Place]) -> set[str]:
    return {key for place in places for key in place.files}


def _with_needed_links(place: _Place, places: Sequence[_Place]) -> _Place:
    """Records may share an image through links, as several noisy shots share their clean one."""
    found = place.found
    lacking = _all_keys(places) - place.files.keys()
    added, skipped = through_links(found.images, found.skipped, lambda name: _key(found, name) in lacking)
    return _Place.of(place.place, replace(found, images=[*found.images, *added], skipped=skipped))


def _without_others_files(place: _Place, places: Sequence[_Place]) -> _Place:
    """*.png also matches what *_mask.png does. Such a file has no partner, and belongs to the narrower place."""
    common = _common_keys(places)
    taken: set[str] = set()
    for other in places:
        if len(other.found.images) < len(place.found.images):
            taken.update(map(other.found.url, other.found.images))
    found = place.found
    own = [name for name in found.images if _key(found, name) in common or found.url(name) not in taken]
    return _Place.of(place.place, replace(found, images=own))


def _causes(places: Sequence[_Place], keys: Sequence[str]) -> dict[int, str]:
    causes: dict[int, str] = {}
    for place in places:
        for position, key in enumerate(keys):
            if key in place.doubles:
                causes.setdefault(position, f"{place.found.shown(place.doubles[key])} has the same name, {key!r}")
            elif key not in place.files:
                causes.setdefault(position, f"no partner in {storage.shown(place.place)}")
    return causes


def _pairing(names: Sequence[str], places: Sequence[_Place]) -> Pairing | None:
    sides = [Side.under(place.found.root, place.found.images) for place in places]
    return pairing(dict(zip(names, sides, strict=True))) if len(names) == len(sides) else None


def _advice(found: Pairing) -> str:
    lines = [f"These globs, in which the wildcards are the common part, give {counted(found.pairs, 'record')}:"]
    lines.append(f"  {found.arguments()}")
    if found.orphans:
        lines.append(f"Add {option('matched_only', True)} to leave out the {found.orphans:,} that lack a partner.")
    if found.other_kinds:
        lines.append(
            f"There are other kinds of file for the same names: {listing(list(map(repr, found.other_kinds)))}."
        )
    return "\n".join(lines)


def _no_common_name(names: Sequence[str], places: Sequence[_Place]) -> DataError:
    firsts = " and ".join(place.found.shown(min(place.found.images)) for place in places)
    found = _pairing(names, places)
    if found is None:
        advice = "Files are never paired by their order. Give partners the same name, but for a prefix or a suffix."
    else:
        advice = _advice(found)
    return DataError(f"No name is common to the images, such as {firsts}.\n{advice}")


def _many_orphans(names: Sequence[str], places: Sequence[_Place], orphans: Sequence[str]) -> DataError:
    holder = next(place for place in places if orphans[0] in place.files)
    lacker = next(place for place in places if orphans[0] not in place.files)
    pairs = len(_common_keys(places))
    title = (
        f"{holder.found.shown(holder.files[orphans[0]])} has no partner in {storage.shown(lacker.place)} "
        f"({len(orphans):,} such names: {listing(orphans, 3)})."
    )
    found = _pairing(names, places)
    if found is not None and found.pairs > pairs:
        return DataError(f"{title}\n{_advice(found)}")
    return DataError(
        f"{title}\nAdd the missing files, or pass {option('matched_only', True)} to take only the "
        f"{counted(pairs, 'complete record')}."
    )
