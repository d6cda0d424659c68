; Robots carry six parcels across a yard, at most two at a time. An action takes a second for
; each metre driven, one for handling, and up to ?*delay* more by chance. A delivery earns 20,
; and every second costs 1, so the return is 120 less the time that the whole job takes.

(defglobal
  ?*rl-portable* = TRUE
  ?*robots* = 3
  ?*delay* = 0)

(deffacts yard
  (place depot 0 0) (place mill 8 0) (place dock 8 6) (place shop 0 6)
  (parcel parcel1 depot dock) (parcel parcel2 depot mill) (parcel parcel3 mill shop)
  (parcel parcel4 mill dock) (parcel parcel5 dock shop) (parcel parcel6 shop depot))

(defrule set-up
  (not (cx-rl-node))
  =>
  (bind ?robots (create$))
  (loop-for-count (?n ?*robots*)
    (bind ?robot (sym-cat robot ?n))
    (bind ?robots ?robots ?robot)
    (assert (rl-robot (name ?robot)) (rl-observation (name at) (params ?robot depot))))
  (bind ?parcels (create$ parcel1 parcel2 parcel3 parcel4 parcel5 parcel6))
  (foreach ?parcel ?parcels (assert (rl-observation (name unclaimed) (params ?parcel))))
  (assert
    (rl-observable-type (type robot) (objects ?robots))
    (rl-observable-type (type parcel) (objects ?parcels))
    (rl-observable-type (type place) (objects depot mill dock shop))
    ; A busy robot counts as being where it is going.
    (rl-observable-predicate (name at) (param-names r p) (param-types robot place))
    (rl-observable-predicate (name busy) (param-names r) (param-types robot))
    (rl-observable-predicate (name unclaimed) (param-names p) (param-types parcel))
    (rl-observable-predicate (name has) (param-names r p) (param-types robot parcel))
    (rl-observable-predicate (name delivered) (param-names p) (param-types parcel))
    (rl-predefined-observable (name all-delivered))
    (rl-observable-action (name fetch) (param-names r p) (param-types robot parcel))
    (rl-observable-action (name deliver) (param-names r p) (param-types robot parcel))
    (charged-until (round (now)))
    (cx-rl-node)))

(defrule clean-up
  ?reset <- (rl-reset-env (state USER-CLEANUP))
  =>
  (modify ?reset (state LOAD-FACTS)))

(defrule start-episode
  ?reset <- (rl-reset-env (state USER-INIT))
  ?account <- (charged-until ?)
  =>
  (retract ?account)
  (assert (charged-until (round (now))))
  (modify ?reset (state DONE)))

;;; What can be done. The space stays PENDING until some robot can act.

(defrule offer-fetch
  (rl-current-action-space (state PENDING))
  (rl-robot (name ?robot) (waiting TRUE))
  (not (and (rl-observation (name has) (params ?robot ?one))
            (rl-observation (name has) (params ?robot ~?one))))
  (rl-observation (name unclaimed) (params ?parcel))
  =>
  (assert (rl-action (id (gensym*)) (name fetch) (params ?robot ?parcel) (assigned-to ?robot))))

(defrule offer-deliver
  (rl-current-action-space (state PENDING))
  (rl-robot (name ?robot) (waiting TRUE))
  (rl-observation (name has) (params ?robot ?parcel))
  =>
  (assert (rl-action (id (gensym*)) (name deliver) (params ?robot ?parcel) (assigned-to ?robot))))

(defrule offers-are-complete
  (declare (salience -10))
  ?space <- (rl-current-action-space (state PENDING))
  (exists (rl-action (is-selected FALSE)))
  =>
  (modify ?space (state DONE)))

(defrule ask-for-a-decision
  (cx-rl-node (mode EXECUTION))
  (not (rl-current-action-space))
  (not (rl-episode-end))
  =>
  (assert (rl-current-action-space)))

;;; What it does

(defrule claim
  (declare (salience 1))
  (rl-action (name fetch) (params ?robot ?parcel) (is-selected TRUE))
  ?unclaimed <- (rl-observation (name unclaimed) (params ?parcel))
  =>
  (retract ?unclaimed)
  (assert (rl-observation (name has) (params ?robot ?parcel))))

(defrule set-off
  (rl-action (id ?id) (name ?name) (params ?robot ?parcel) (is-selected TRUE) (is-finished FALSE))
  (not (rl-timer (id ?id)))
  (parcel ?parcel ?source ?destination)
  ?at <- (rl-observation (name at) (params ?robot ?here))
  (place ?here ?x ?y)
  (place ?there&:(eq ?there (if (eq ?name fetch) then ?source else ?destination)) ?u ?v)
  =>
  (modify ?at (params ?robot ?there))
  (assert (rl-observation (name busy) (params ?robot))
          (rl-timer (id ?id) (seconds (+ (abs (- ?u ?x)) (abs (- ?v ?y)) 1 (random 0 ?*delay*))))))

(defrule arrive
  ?timer <- (rl-timer (id ?id) (due TRUE))
  ?action <- (rl-action (id ?id) (name ?name) (params ?robot ?parcel) (is-finished FALSE))
  ?busy <- (rl-observation (name busy) (params ?robot))
  ?has <- (rl-observation (name has) (params ?robot ?parcel))
  ?account <- (charged-until ?then)
  =>
  (bind ?reward (- ?then (round (now))))
  (retract ?timer ?busy ?account)
  (assert (charged-until (round (now))))
  (if (eq ?name deliver) then
    (bind ?reward (+ ?reward 20))
    (retract ?has)
    (assert (rl-observation (name delivered) (params ?parcel))))
  (modify ?action (is-finished TRUE) (reward ?reward)))

(defrule job-is-done
  (declare (salience 1))
  (cx-rl-node)
  (forall (parcel ?parcel ? ?) (rl-observation (name delivered) (params ?parcel)))
  =>
  (assert (rl-observation (name all-delivered)) (rl-episode-end (success TRUE))))
