"""Has the index of pods count for the selectors of the pods that one gang may have to place."""

from gangline.engine.cluster.pod_index import PodIndex
from gangline.engine.gangs.members import Members
from gangline.engine.gangs.missing_pods import late_stand_ins
from gangline.model.facts import Gang
from gangline.model.shape import Shape


class IndexedShapes(set[Shape]):
    """The shapes that one gang has the index retain."""

    __slots__ = ()

    def follow(self, spec: Gang, members: Members, index: PodIndex) -> None:
        shapes = {pod.shape for pod in members.unplaced.values()}
        shapes.update(members.losses.shapes())
        for role in spec.roles:
            if role.late:
                count = role.minimum if spec.localities else 1
                shapes.update(pod.shape for pod in late_stand_ins(spec, role, count, ()))
        shapes = {shape for shape in shapes if shape.terms or shape.spreads}
        for shape in shapes - self:
            index.retain(shape)
        for shape in self - shapes:
            index.drop(shape)
        self.clear()
        self.update(shapes)
